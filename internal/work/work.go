// Package work is what workers and monitors send each other.
//
// A worker runs hostile code, so it has no access to the event log or the
// registry. It asks a monitor, which checks each request against the table of
// transitions. Its NATS login can publish only on [Publishes].
package work

import (
	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// The subjects on which workers ask monitors, with each one's request and answer.
const (
	OnClaim     = "airlock.monitor.claim"     // Claim, Assignment
	OnProgress  = "airlock.monitor.progress"  // Progress, Progress
	OnWrite     = "airlock.monitor.write"     // Progress, Progress: the run is about to write to the network
	OnAsk       = "airlock.monitor.ask"       // Ask, Ask
	OnReport    = "airlock.monitor.report"    // Report, Receipt
	OnHandBack  = "airlock.monitor.hand_back" // Report, Receipt
	OnPromotion = "airlock.monitor.promotion" // Promotion, record.Job
	OnBranch    = "airlock.monitor.branch"    // Branch, Progress
	OnDetach    = "airlock.monitor.detach"    // Progress, Progress: the run is about to have its first checkpoint
	OnInput     = "airlock.monitor.input"     // Progress, Progress: input or a signal is about to be delivered
	OnQuery     = "airlock.monitor.query"     // Query, Jobs

	OnImages     = "airlock.monitor.images"      // Images, Images
	OnImagePiece = "airlock.monitor.image_piece" // ImagePiece, ImagePiece
)

const (
	// Beat carries a worker's Node, and Wake the name of a queue that has a new task.
	Beat = "airlock.fleet.beat"
	Wake = "airlock.wake"
	// RollCall asks every worker for a heartbeat.
	RollCall = "airlock.pool.roll"
	// Stop names a run whose command must end.
	Stop = "airlock.pool.stop"
	// ImagesChanged says that an image was added or removed.
	ImagesChanged = "airlock.pool.images"
	// Login is the NATS user of a worker that has only its own secrets.
	Login = "airlock-worker"
	// Inbox starts every subject on which a worker takes answers, and MonitorInbox those on which it gives them.
	Inbox        = "_WORKER"
	MonitorInbox = "_MONITOR"
)

// Reads is the subject on which any worker of a pool answers a Read.
func Reads(pool string) string { return "airlock.pool.read." + pool }

// Forwards is the subject on which one worker answers a Forward.
func Forwards(worker string) string { return "airlock.pool.forward." + worker }

// FileVerbs is the subject on which one worker answers Files.
func FileVerbs(worker string) string { return "airlock.pool.files." + worker }

// The subjects that a worker's login may use. It must not get NATS's allow_responses: it could
// send itself a message with any reply subject, such as a reviewer's, and then publish there.
var (
	Publishes  = []string{"airlock.monitor.*", Beat, Wake, MonitorInbox + ".>", protocol.Output + ">", protocol.Activity + ">"}
	Subscribes = []string{"airlock.pool.>", Wake, Inbox + ".>"}
)

// Unrecorded returns the activity that is not in the event log yet.
func (x *Report) Unrecorded() []*pb.Activity {
	return x.Activity[min(max(x.Recorded, 0), int64(len(x.Activity))):]
}
