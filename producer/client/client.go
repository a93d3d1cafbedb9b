// Package client is the Go client of Airlock, for agents and for reviewers.
//
// A job that is refused, denied or held is not a Go error: its result says so.
// The verbs that follow a job return an *airlockv1.Error when they are refused.
package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// patience is how long a reply may take beyond the wait that was asked for.
const patience = 15 * time.Second

// Client is one user's connection. It is safe for concurrent use.
type Client struct {
	nc   *nats.Conn
	user string
	// sender is the value of protocol.HeaderSender, or "".
	sender string
	// caller returns the token by which monitors can tell that the connection is still there.
	caller func() (string, error)
	close  func()
}

// Connect logs in with an address of the form nats://NAME:TOKEN@HOST:PORT.
// More servers of a cluster may follow, after commas. The options are for TLS
// and the like; an address from a stack with its own authority needs none.
func Connect(address string, options ...nats.Option) (*Client, error) {
	first, _, _ := strings.Cut(strings.TrimSpace(address), ",")
	u, err := url.Parse(first)
	if err != nil || u.User.Username() == "" || u.Host == "" {
		return nil, errors.New("the address must have the form nats://NAME:TOKEN@HOST:PORT, as 'airlock user add' prints it")
	}
	user := u.User.Username()
	token, _ := u.User.Password()
	if !protocol.ValidName(user) {
		return nil, fmt.Errorf("the name %q is not valid: use %s", user, protocol.NameRule)
	}
	nc, err := nats.Connect(address, append([]nats.Option{
		trustNamed(u), nats.UserInfo(user, token), nats.CustomInboxPrefix(protocol.InboxPrefix(user)), nats.PermissionErrOnSubscribe(true),
		nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond), nats.IgnoreAuthErrorAbort(), nats.Timeout(5 * time.Second),
		nats.PingInterval(3 * time.Second),                                // so that a silent server is left for another in seconds, not minutes
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // Follow fills what a slow reader misses
	}, options...)...)
	if errors.Is(err, nats.ErrAuthorization) {
		return nil, protocol.Refusal(pb.CodeForbidden, "%s refused the credential of %s: the name or the token is wrong, or was revoked; "+
			"if neither, Airlock cannot check logins at present", u.Host, user)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to Airlock at %s: %w", u.Host, err)
	}
	c := &Client{nc: nc, user: user, close: nc.Close}
	c.caller = sync.OnceValues(func() (string, error) {
		token, _, err := c.announce()
		return token, err
	})
	return c, nil
}

// User returns the name that the client acts under.
func (c *Client) User() string { return c.user }

// NameSender has the audit say which person sends this client's jobs. It counts only with the owner's agent token.
// Call it before the first request.
func (c *Client) NameSender(person string) {
	c.sender = protocol.SignSender(person, c.user, c.nc.Opts.Password)
}

// Close ends the connection. Jobs go on, unless they are attached to it.
func (c *Client) Close() { c.close() }

// Run sends a request and returns its result: final, waiting for approval, or
// still active after the request's wait.
func (c *Client) Run(ctx context.Context, request *pb.Request) (*pb.Result, error) {
	wait, _ := protocol.Wait(request.Wait) // the producer refuses a bad one
	result := &pb.Result{}
	if err := c.call(ctx, protocol.Run+c.user, wait, request, result); err != nil {
		return nil, err
	}
	return result, nil
}

// Submit stores a request durably, even while no producer runs. Its results
// arrive through Results; set an idempotency key to recognise them.
func (c *Client) Submit(ctx context.Context, request *pb.Request) error {
	reply, err := c.request(ctx, protocol.Submit+c.user, 0, request)
	if err != nil {
		return err
	}
	var ack struct {
		Error *struct{ Description string }
	}
	if err := json.Unmarshal(reply.Data, &ack); err != nil {
		return fmt.Errorf("read the acknowledgement: %w", err)
	}
	if ack.Error != nil {
		return protocol.Retryable(pb.CodeBacklogFull, 5*time.Second, "the request was not stored: %s", ack.Error.Description)
	}
	return nil
}

func (c *Client) request(ctx context.Context, subject string, wait time.Duration, request proto.Message) (*nats.Msg, error) {
	data, err := proto.Marshal(request)
	if err != nil {
		return nil, protocol.Refusal(pb.CodeInvalidRequest, "the request cannot be sent; its text must be UTF-8: %v", err)
	}
	bounded, cancel := context.WithTimeout(ctx, wait+patience)
	defer cancel()
	reply, err := c.nc.RequestMsgWithContext(bounded, &nats.Msg{Subject: subject, Data: data, Header: c.headerOf(ctx)})
	switch {
	case err == nil, ctx.Err() != nil:
		return reply, err
	case errors.Is(err, nats.ErrMaxPayload):
		return nil, protocol.Refusal(pb.CodeTooLarge, "the request has %d bytes, more than one message holds", len(data))
	case errors.Is(err, nats.ErrNoResponders):
		return nil, protocol.Retryable(pb.CodeUnavailable, time.Second, "nothing serves %s; check that Airlock's producer and monitor run", subject)
	}
	return nil, protocol.Retryable(pb.CodeUnavailable, time.Second, "no answer on %s: %v", subject, err)
}

func (c *Client) call(ctx context.Context, subject string, wait time.Duration, request, reply proto.Message) error {
	msg, err := c.request(ctx, subject, wait, request)
	if err != nil {
		return err
	}
	if err := proto.Unmarshal(msg.Data, reply); err != nil {
		return fmt.Errorf("read the reply on %s: %w", subject, err)
	}
	return nil
}

type traceKey struct{}

// WithTraceparent returns a context whose jobs are traced beneath that W3C traceparent. One that is not valid is ignored.
func WithTraceparent(ctx context.Context, traceparent string) context.Context {
	if _, _, ok := protocol.ParseTraceparent(traceparent); !ok {
		return ctx
	}
	return context.WithValue(ctx, traceKey{}, traceparent)
}

func (c *Client) headerOf(ctx context.Context) nats.Header {
	header := nats.Header{"Content-Type": {protocol.Protobuf}}
	if traceparent, ok := ctx.Value(traceKey{}).(string); ok {
		header.Set(protocol.HeaderTraceparent, traceparent)
	}
	if c.sender != "" {
		header.Set(protocol.HeaderSender, c.sender)
	}
	return header
}

// trustNamed returns the option by which a connection trusts only the authority that its address names, if it names one.
func trustNamed(u *url.URL) nats.Option {
	if !u.Query().Has(protocol.QueryCA) {
		return nil
	}
	return nats.Secure(&tls.Config{
		MinVersion:         tls.VersionTLS12,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection checks the chain and the name
		VerifyConnection: func(state tls.ConnectionState) error {
			for _, ca := range state.PeerCertificates {
				if strings.EqualFold(protocol.Fingerprint(ca.Raw), u.Query().Get(protocol.QueryCA)) {
					roots := x509.NewCertPool()
					roots.AddCert(ca)
					_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: u.Hostname()})
					return err
				}
			}
			return errors.New("its certificate is not from the authority that the address names")
		},
	})
}
