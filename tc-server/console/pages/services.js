import { h } from "../dom.js";
import { count, counted, database } from "../format.js";
import { ago, badge, card, databaseName, empty, heading, link, stacked, table } from "../parts/widgets.js";

/** @type {Page} */
export async function services({ overview, get }) {
  /** @type {Estate} */
  const estate = await get("resources");
  return [
    heading("Services", "What is connected, and which databases it can commit and undo in."),
    card("Databases", counted(estate.resources.length, "database"), table(estate.resources, (resource) => resource.id, {
      Database: ({ id }) => stacked(link("transactions", { resource: id }, database(id)), h("code", {}, id)),
      "Served by": ({ instances }) => (instances ? badge("committed", counted(instances, "instance")) : badge("stuck", "No service: start one")),
      "#Orders under way": (resource) => count(resource.orders_sent),
      "#Orders waiting": (resource) => count(resource.orders_waiting),
      "Undo rows": ({ id, instances }) => (instances ? link("orphans", { resource: id }, "Look for orphans") : "–"),
    }, empty("No database is served", ["A service serves one once it wraps its pool in an ", h("code", {}, "AtPool"), "."]))),
    card("Connected services", counted(estate.services.length, "connection"), table(estate.services, (service) => service.session, {
      Service: (service) => service.application,
      "Signed in as": (service) => service.principal,
      From: (service) => h("code", {}, service.peer),
      Connected: (service) => ago(service.since_ms, overview),
      Serves: ({ resources }) => (resources.length ? resources.map((id) => h("div", {}, databaseName(id))) : "–"),
    }, empty("No service is connected", "Each shows here while it has a connection to this coordinator."))),
  ];
}
