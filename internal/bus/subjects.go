// Package bus is how Airlock uses NATS: its two accounts, and the calls between its stages.
//
// Users land in the front account and reach only the airlock.v1 subjects. The
// stages talk to each other in the core account. They are apart because NATS
// does not check a reply subject: in one account, an agent could make the
// server write into the event log by naming it as its reply.
package bus

// Report is the core subject on which workers hand runs to monitors.
const Report = "airlock.report"

// PoolReads is the core subject on which any worker of a pool serves its files.
func PoolReads(pool string) string { return "airlock.read." + pool }

// ReloadModel is the core subject that makes producers look at the registry's
// model. Each answers with its problem, or with nothing.
const ReloadModel = "airlock.model.reload"

// Revoked is the core subject that names a user who has just been revoked. An
// embedded server then closes that user's connections.
const Revoked = "airlock.revoked"
