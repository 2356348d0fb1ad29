import { h } from "../dom.js";
import { count, counted, database } from "../format.js";
import { modeTag } from "../parts/modes.js";
import { ago, badge, card, databaseName, empty, heading, link, stacked, table } from "../parts/widgets.js";

/** @type {Page} */
export async function services({ overview, get }) {
  /** @type {Estate} */
  const estate = await get("resources");
  const modes = new Map(estate.resources.map(({ id, mode }) => [id, mode]));
  const served = (/** @type {string} */ id) => h("div.line", {}, modeTag(modes.get(id) ?? "at"), databaseName(id));
  return [
    heading("Services", "What is connected, and which databases and handlers it finishes branches for."),
    card("Databases and handlers", counted(estate.resources.length, "resource"), table(estate.resources, (resource) => resource.id, {
      Resource: ({ id }) => stacked(link("transactions", { resource: id }, database(id)), h("code", {}, id)),
      Mode: ({ mode }) => modeTag(mode),
      "Served by": ({ instances }) => (instances ? badge("committed", counted(instances, "instance")) : badge("stuck", "No service: start one")),
      "#Orders under way": (resource) => count(resource.orders_sent),
      "#Orders waiting": (resource) => count(resource.orders_waiting),
      Orphans: ({ id, instances, has_database }) => (instances && has_database ? link("orphans", { resource: id }, "Look for orphans") : "–"),
    }, empty("Nothing is served", "A service shows here what it serves: each wrapped pool, TCC action, saga step and message handler."))),
    card("Connected services", counted(estate.services.length, "connection"), table(estate.services, (service) => service.session, {
      Service: (service) => service.application,
      "Signed in as": (service) => service.principal,
      From: (service) => h("code", {}, service.peer),
      Connected: (service) => ago(service.since_ms, overview),
      Serves: ({ resources }) => (resources.length ? resources.map(served) : "–"),
    }, empty("No service is connected", "Each shows here while it has a connection to this coordinator."))),
  ];
}
