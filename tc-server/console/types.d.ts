// The API's answers, as far as the console reads them. ../src/core/view documents each field.

type State = "active" | "committed" | "rolling_back" | "rolled_back" | "needs_attention" | "resolved";
type ActionKind = "roll_back" | "retry" | "keep" | "restore" | "abandon" | "discard";
type Mode = "at" | "tcc" | "saga" | "xa" | "message";

interface Overview {
  version: string; now_ms: number; started_ms: number; caller: string;
  role: "client" | "viewer" | "operator" | "unchecked";
  stats: Record<"open_transactions" | "needs_attention" | "locks" | "waiters" | "sessions" | "unserved_orders", number>;
  samples: Sample[];
}
interface Sample {
  at_ms: number; committed: number; rolled_back: number; lock_waits: number; open: number; waiters: number;
  latency_p50_ms: number | null; latency_p99_ms: number | null; lock_wait_p99_ms: number | null;
}

interface TransactionList { transactions: Summary[]; matched: number; next: number | null }
interface Summary {
  xid: string; name: string; application: string | null; state: State; committed: boolean; settled: boolean;
  began_ms: number | null; decided_ms: number | null; branch_count: number; problem: string | null;
}
interface Transaction extends Summary {
  reason: string; deadline_ms: number | null; branches: Branch[]; timeline: Moment[]; differences: Difference[];
  unserved: Unserved[];
}
interface Unserved { resource: string; mode: Mode; branch_count: number; if_abandoned: string; may_abandon: boolean }
interface Branch {
  number: number; id: string; mode: Mode; resource: string; served: boolean; application: string | null; state: string;
  registered_ms: number; reported_ms: number | null; finished_ms: number | null; lock_count: number; locks: LockName[];
}
interface Moment { at_ms: number; until_ms: number | null; kind: string; branch: number | null; text: string }
interface Difference {
  id: string; branch: number; resource: string; cause: string; seen_ms: number;
  mode: Mode; work: string; if_skipped: string | null; retrying: boolean; error: string | null; payload: string | null;
  rows: Row[] | null; more_rows: number; whole_branch: boolean; actions: ActionKind[];
}
interface Row { table: string; key: string; problem: string; restorable: boolean; columns: Column[] }
interface Column { name: string; before: string | null; written: string | null; now: string | null }

interface LockName { table: string; space: string; key: string | null }
interface LockList { locks: HeldLock[]; matched: number; hottest: HotRow[] }
interface HeldLock extends LockName {
  resource: string; holders: Party[]; holder_count: number; waiters: Party[]; waiter_count: number;
}
interface Party { xid: string | null; name: string; state: State | null; shared: boolean; since_ms: number }
interface HotRow extends LockName { resource: string; waits: number; waited_ms: number; last_ms: number }

interface Estate { services: Service[]; resources: Resource[] }
interface Service { session: number; application: string; principal: string; peer: string; since_ms: number; resources: string[] }
interface Resource { id: string; mode: Mode; has_database: boolean; instances: number; orders_sent: number; orders_waiting: number }
interface OrphanList { mode: Mode; orphans: Orphan[]; more: boolean }
interface Orphan { branch: string; xid: string; created_ms: number; undone: boolean }

interface AuditList { entries: AuditEntry[]; next: number | null }
interface AuditEntry {
  at_ms: number; operator: string; action: ActionKind; skipped: boolean; xid: string; name: string;
  resource: string | null; cause: string; note: string; payload: string | null; rows: Row[] | null;
}

// The console's own.

type Child = Node | string | number | false | null | undefined | Child[];
type Query = Record<string, string | number | boolean | null | undefined>;

/** What a page is drawn from. */
interface Visit {
  /** The route's first part, such as `transactions`. */
  path: string;
  /** The rest of it, decoded. */
  argument: string;
  query: Record<string, string>;
  overview: Overview;
  /** Asks the API. It is abandoned if the user moves on. */
  get<T>(path: string, query?: Query): Promise<T>;
}
type Page = (visit: Visit) => Promise<Child>;
