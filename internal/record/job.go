// Package record is the stored form of jobs and their events.
package record

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// ID returns the job's id.
func (x *Job) ID() string { return x.GetResult().GetId() }

// Agent returns the name of the agent that sent the job.
func (x *Job) Agent() string { return x.GetResult().GetAgent() }

// Opened returns the network requests that approvals have opened for the job. They are no grants: the stored field keeps an old name.
func (x *Job) Opened() []*pb.NetworkRequest { return x.GetGrants() }

// Run names the job's current attempt. Its place in the queue, its output and
// its change set go by this name, so a stale attempt can never touch them.
func (x *Job) Run() string { return fmt.Sprintf("%s-%d", x.ID(), x.GetAttempt()) }

// JobOf returns the id in a run's name.
func JobOf(run string) string {
	id, _, _ := strings.Cut(run, "-")
	return id
}

// Clone returns a deep copy.
func (x *Job) Clone() *Job { return proto.CloneOf(x) }
