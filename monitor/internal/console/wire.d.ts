// The JSON that the pages read: the parts of proto/airlock/v1 that they use, and the console's own.

interface Person { name: string; role: string }

interface Impact {
  files_created: number; files_modified: number; files_renamed: number; files_deleted: number;
  bytes_written: number; bytes_deleted: number; bytes_replaced: number; directories_created: number; directories_deleted: number;
}

interface Finding { check: string; severity: string; layer: string; blocked: boolean; detail: string }

interface Approval {
  kind: string; required: number; approvers: string[]; digest: string; expires_at?: string; gate: string; comment?: string;
  requests: NetworkRequest[]; opened: NetworkRequest[]; repeats_writes: boolean; effects?: { description: string }[];
}

interface NetworkRequest { method: string; host: string; port: number; path: string }

interface JobRequest {
  command?: string; code?: string; argv?: string[]; cwd?: string; stdin?: string; stdin_base64?: string;
  env?: Record<string, string>; files?: Record<string, string>;
}

interface Job {
  id: string; agent: string; status: string; change_status: string; message: string; command: string; reason: string;
  workspace: string; session?: string; lane: string; lane_reason: string; tier: string; exit_code?: number;
  submitted_at?: string; blocked_by?: string; stdout_bytes: number; stderr_bytes: number; unenforced: string[]; no_undo?: boolean; turn?: string; differences?: string[];
  error?: { code: string; message: string };
  verdict?: { label: string; score: number; tier: string; reasons: string[]; model: string };
  impact?: Impact; findings: Finding[]; approval?: Approval;
  usage?: { cpu_seconds: number; peak_memory_bytes: number; egress_bytes: number; spend: number; activity_dropped: number };
  timings?: { intake_ms: number; classify_ms: number; queue_ms: number; sandbox_ms: number; monitor_ms: number; command_ms: number; cold: boolean };
}

interface JobRow { id: string; agent: string; command: string; status: string; change_status: string; tier: string; time: string; jobs: number }

interface Item { job: Job; ids: string[]; tier: string; mine: boolean }

interface Inbox { items: Item[]; open?: Item; unlisted: number; mine: number; critical: number }

interface Decision { decision: string; reviewer: string; comment: string; time?: string }

/** A job or a batch, as a person reads and decides it. The impact is that of all its jobs together. */
interface Subject {
  jobs: Job[]; impact?: Impact; contested?: string[]; decisions: Decision[];
  attempt: number; crashes: number; policy_version: string; queued_at?: string; started_at?: string; now: string;
  archived?: { activity: Activity[]; stdout: string; stderr: string };
}

interface JobList { jobs: Job[]; next?: string }

interface Rewind {
  message: string; undone: string[]; canceled: string[]; digest: string; impact?: Impact;
  changes: Change[]; total_changes: number; conflicts: string[]; notes: string[];
}

interface Grant { id: string; agent: string; session?: string; effect?: { description: string }; author: string; job_id: string; created_at: string; expires_at?: string }

interface User { name: string; role: string; revoked: boolean; paused: string; spent: number; policy: string }

interface AdminEvent { time: string; actor: string; action: string; subject: string; detail: string; count: number; policy_version: string; job_id: string }

interface PolicyVersion { time: string; actor: string; version: string; text: string; diff?: string }

interface Change {
  path: string; op: string; kind: string; old_path: string; size: number; old_size: number;
  mode: number; old_mode: number; link_target: string; marks: string[];
}

interface ChangeList { changes: Change[]; total: number }

interface Chunk { data: string; next: number; more: boolean }

interface Activity {
  job_id: string; agent: string; time?: string; kind: string; layer: string; blocked: boolean;
  target: string; args: string[]; detail: string;
}

interface Frame { activity: Activity[]; skipped: number }

type Measure = "jobs" | "low" | "medium" | "high" | "critical" | "gvisor" | "namespace" | "not_run" | "spent" | "cpu" | "p50" | "p95";

interface Charts {
  edges: number[]; step: number;
  total: Record<Measure, number>[];
  series: Record<Measure | "edge", number>[];
  agents: { agent: string; jobs: number; spent: number }[];
  findings: { check: string; worst: string; found: number; stopped: number }[];
}

interface Fleet {
  workers: { id: string; pool: string; lanes: string[]; running: number; capacity: number; sandboxes: number; draining: boolean; problem: string }[];
  queues: { pool: string; lane: string; queued: number; running: number; held: number; oldest_ms: number }[];
}

interface DrillRow { group: string; action: string; risk: string; outcome: string; layer: string; evidence: string; expected: string; ok: boolean; job: string }

interface DrillLine { row?: DrillRow; summary?: { allowed: number; blocked: number; unexpected: number }; error?: string }

interface Drill extends DrillLine { lift: string[]; rows: DrillRow[] }

/** What a page is given. The signal ends its requests, timers and keys when the person leaves it. */
interface Visit { who: Person; argument: string; signal: AbortSignal }
