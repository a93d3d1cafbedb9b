// Package otlp sends the audit's events as logs, and a trace of each job, to an OpenTelemetry receiver over HTTP.
//
// Both are made from the event log, so they need no ClickHouse, slow no job and outlast an outage of the receiver.
// Each arrives at least once. The SDK is not used, since it drops what it cannot send and picks the spans' ids itself.
package otlp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/routine"
)

const (
	sendTimeout = 10 * time.Second
	batchEvents = 64
	// batchBytes keeps a request within what receivers take, though JSON is several times larger than an event.
	batchBytes = 1 << 20
)

// signal is one kind of data. Each has a consumer that all monitors share, so that one which a receiver refuses
// does not hold up the other.
type signal struct {
	name string
	// encode returns nil if the entries hold nothing to send.
	encode func([]audit.Entry) (proto.Message, error)
}

// errRejected says that the receiver will never take this request.
var errRejected = errors.New("the receiver rejected the data")

type exporter struct {
	signal
	url    string
	header http.Header
	client *http.Client
	js     jetstream.JetStream
	log    *slog.Logger
}

// Start sends what the settings ask for until the group stops. The first start sends only what comes after it.
func Start(g *routine.Group, js jetstream.JetStream, settings config.OTLP, log *slog.Logger) error {
	if settings.Endpoint == "" {
		return nil
	}
	header, err := parseHeaders(settings.Headers)
	if err != nil {
		return err
	}
	// A redirect would take the headers elsewhere, or turn the request into one without data.
	client := &http.Client{
		Timeout: sendTimeout, Transport: http.DefaultTransport.(*http.Transport).Clone(),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	for _, s := range []signal{{"logs", encodeLogs}, {"traces", encodeTraces}} {
		if settings.Signals != "all" && settings.Signals != s.name {
			continue
		}
		e := &exporter{signal: s, header: header, client: client, js: js, log: log.With("signal", s.name)}
		if e.url, err = url.JoinPath(settings.Endpoint, "v1", s.name); err != nil {
			return errors.New("otlp.endpoint is not a URL such as http://localhost:4318") // the cause would quote its password
		}
		if _, err := routine.Retry(g.Context, "follow the event log for OTLP", e.open); err != nil {
			return err
		}
		g.Go(func() { e.run(g.Context) })
	}
	return nil
}

// parseHeaders reads the format of OTEL_EXPORTER_OTLP_HEADERS.
func parseHeaders(list string) (http.Header, error) {
	header := http.Header{"Content-Type": {"application/x-protobuf"}}
	for pair := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		name, value, found := strings.Cut(pair, "=")
		value, err := url.PathUnescape(strings.TrimSpace(value))
		if name = strings.TrimSpace(name); !found || err != nil || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, errors.New("otlp.headers must have the form NAME=VALUE,NAME=VALUE, with %2C for a comma in a value")
		}
		header.Add(name, value)
	}
	return header, nil
}

// open returns the audit's feed with this signal's own consumer.
func (e *exporter) open(ctx context.Context) (*audit.Feed, error) {
	feed, err := audit.OpenFeed(ctx, e.js)
	if err != nil {
		return nil, err
	}
	feed.Consumer, err = feed.Stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: "otlp-" + e.name, DeliverPolicy: jetstream.DeliverNewPolicy, AckPolicy: jetstream.AckExplicitPolicy, AckWait: 6 * sendTimeout,
	})
	return feed, err
}

func (e *exporter) run(ctx context.Context) {
	defer e.client.CloseIdleConnections()
	var feed *audit.Feed
	for backoff := time.Duration(0); routine.Sleep(ctx, backoff); {
		var err error
		if feed == nil {
			feed, err = routine.Retry(ctx, "follow the event log", e.open)
		}
		if err == nil {
			err = e.forward(ctx, feed)
		}
		switch {
		case err == nil && backoff > 0:
			e.log.Info("sending by OTLP again")
			backoff = 0
		case err != nil && ctx.Err() == nil:
			if backoff == 0 {
				e.log.Warn("cannot send by OTLP; events wait in the event log", "error", err)
			}
			feed, backoff = nil, min(2*backoff+250*time.Millisecond, 15*time.Second)
		}
	}
}

// forward waits for an event, and sends it with those that follow it closely.
func (e *exporter) forward(ctx context.Context, feed *audit.Feed) error {
	first, err := feed.Next(ctx)
	if err != nil {
		return err
	}
	msgs := []jetstream.Msg{first}
	if meta, err := first.Metadata(); err == nil && meta.NumPending < batchEvents {
		routine.Sleep(ctx, 200*time.Millisecond)
	}
	if more, err := feed.Consumer.FetchNoWait(batchEvents); err == nil { // else the next wait reports it
		for msg := range more.Messages() {
			msgs = append(msgs, msg)
		}
	}
	for len(msgs) > 0 && err == nil {
		var entries []audit.Entry
		for size := 0; len(entries) < len(msgs) && size < batchBytes; {
			msg := msgs[len(entries)]
			meta, err := msg.Metadata()
			if err != nil {
				return err
			}
			entries = append(entries, audit.Entry{Log: feed.Log, Sequence: meta.Sequence.Stream, Time: meta.Timestamp, Data: msg.Data()})
			size += len(msg.Data())
		}
		if err = e.send(ctx, entries); errors.Is(err, errRejected) {
			e.log.Error("dropped events that OTLP cannot carry; the audit has them", "from", entries[0].Sequence, "count", len(entries), "error", err)
			err = nil
		}
		if err == nil {
			answer(msgs[:len(entries)], jetstream.Msg.Ack)
			msgs = msgs[len(entries):]
		}
	}
	answer(msgs, jetstream.Msg.Nak)
	return err
}

func answer(msgs []jetstream.Msg, how func(jetstream.Msg) error) {
	for _, msg := range msgs {
		_ = how(msg) // without an answer the event comes again
	}
}

func (e *exporter) send(ctx context.Context, entries []audit.Entry) error {
	message, err := e.encode(entries)
	if err != nil || message == nil {
		return err
	}
	body, err := proto.Marshal(message)
	if err != nil {
		return fmt.Errorf("%w: %w", errRejected, err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = e.header.Clone()
	response, err := e.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	cause, _ := io.ReadAll(io.LimitReader(response.Body, 500)) // the status says enough
	switch code := response.StatusCode; {
	case code == http.StatusBadRequest || code == http.StatusRequestEntityTooLarge:
		return fmt.Errorf("%w: %s: %q", errRejected, response.Status, cause)
	case code/100 != 2:
		return fmt.Errorf("the receiver answered %s: %q", response.Status, cause)
	}
	return nil
}
