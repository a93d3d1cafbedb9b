package egress

import (
	"errors"
	"net"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Values of Activity.Kind.
const (
	kindConnect = "connect"
	kindRequest = "request"
	// KindAdmit announces an attempt that is under way. Its own event follows when it ends.
	KindAdmit = "admit"
)

// attempt is one request or connection on its way into the log.
type attempt struct {
	proxy *Proxy
	// The rest is guarded by proxy.calls: a request's body is read on another goroutine.
	activity *pb.Activity
	refusal  error
	ended    bool
	lasting  *time.Timer
}

func (p *Proxy) begin(kind, target string, args ...string) *attempt {
	return &attempt{proxy: p, activity: &pb.Activity{
		Time: timestamppb.Now(), Kind: kind, Layer: pb.LayerNetwork, Target: loggable(target), Args: args,
	}}
}

func loggable(s string) string { return text.Line(text.Clip(s, maxLoggedText)) }

// admit is the last step before something leaves.
func (a *attempt) admit(d decision) error {
	if err := a.charge(0, 0, d.price); err != nil {
		return err
	}
	p := a.proxy
	p.calls.Lock()
	defer p.calls.Unlock()
	if !d.write {
		a.lasting = time.AfterFunc(p.longRead, func() {
			p.calls.Lock()
			defer p.calls.Unlock()
			a.announce()
		})
		return nil
	}
	if !p.wrote && p.config.BeforeWrite != nil {
		if err := p.config.BeforeWrite(); err != nil {
			return blockedf("the write could not be put on record first: %v", err)
		}
	}
	p.wrote = true
	a.announce()
	return nil
}

// announce needs proxy.calls.
func (a *attempt) announce() {
	if p := a.proxy; p.config.Activity != nil && !p.done && !a.ended {
		p.config.Activity(&pb.Activity{
			Time: a.activity.Time, Kind: KindAdmit, Layer: pb.LayerNetwork, Target: a.activity.Target, Args: slices.Clone(a.activity.Args),
		})
	}
}

// charge counts bytes that are about to be passed on.
func (a *attempt) charge(sent, received int, price float64) error {
	p := a.proxy
	p.calls.Lock()
	defer p.calls.Unlock()
	if a.ended {
		return net.ErrClosed
	}
	if p.config.Charge != nil {
		if err := p.config.Charge(int64(sent+received), price); err != nil {
			a.refusal = &blocked{err.Error()}
			return a.refusal
		}
	}
	a.activity.BytesSent += int64(sent)
	a.activity.BytesReceived += int64(received)
	return nil
}

// end logs the attempt, with the error that ended it, if any.
func (a *attempt) end(err error) {
	p := a.proxy
	p.calls.Lock()
	defer p.calls.Unlock()
	if a.ended = true; a.lasting != nil {
		a.lasting.Stop()
	}
	var refusal *blocked
	if errors.As(a.refusal, &refusal) || errors.As(err, &refusal) {
		a.activity.Blocked, a.activity.Detail = true, loggable(refusal.why)
	} else if err != nil {
		a.activity.Detail = loggable("failed: " + err.Error())
	}
	if p.config.Activity != nil && !p.done {
		p.config.Activity(a.activity)
	}
}
