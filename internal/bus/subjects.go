// Package bus is how Airlock uses NATS: its two accounts, and the calls between its roles.
//
// Users and workers land in the front account, and reach only their own subjects.
// The event log and the registry are in the core account. They are apart because
// NATS does not check a reply subject: in one account, an agent or a worker could
// make the server write into the event log by naming it as its reply.
package bus

// Retry is the core subject on which an operator has a monitor queue a dead letter again.
const Retry = "airlock.retry"

// ReloadModel is the core subject that makes producers look at the registry's
// model. Each answers with its problem, or with nothing.
const ReloadModel = "airlock.model.reload"

// SetAuditLogin is the core subject on which a home's own stack takes a work.AuditLogin for its ClickHouse, and
// answers whether the login existed. Nobody answers for an outside server.
const SetAuditLogin = "airlock.audit.login"
