package otlp

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/wirejson"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// LogsData and TracesData are encoded as OTLP's requests are, whose own packages would bring in gRPC.
// All free text comes from audit.Describe, which redacts it.

var (
	resource = &resourcepb.Resource{Attributes: attributes("service.name", "airlock")}
	scope    = &commonpb.InstrumentationScope{Name: "airlock"}
)

func value(s string) *commonpb.AnyValue {
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: s}}
}

// attributes takes keys and values in turn, and leaves out the empty values.
func attributes(pairs ...string) (list []*commonpb.KeyValue) {
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			list = append(list, &commonpb.KeyValue{Key: pairs[i], Value: value(pairs[i+1])})
		}
	}
	return list
}

func attributesOf(e audit.Event, more ...string) []*commonpb.KeyValue {
	return attributes(append(more, "airlock.job.id", e.JobID, "airlock.agent", e.Agent, "airlock.session", e.Session,
		"airlock.status", e.Status, "airlock.change_status", e.ChangeStatus, "airlock.tier", e.Tier)...)
}

func nanos(t time.Time) uint64 { return uint64(max(t.UnixNano(), 0)) }

// idOf derives an id, so that what is sent twice, or by two monitors, is the same.
func idOf(size int, name string) []byte {
	sum := sha256.Sum256([]byte(name))
	return sum[:size]
}

// traceOf returns the job's trace, and the agent's span in it if the agent named one.
func traceOf(j *record.Job) (trace, parent []byte) {
	traceID, spanID, ok := protocol.ParseTraceparent(j.Traceparent)
	if !ok {
		return idOf(16, j.ID()), nil
	}
	trace, _ = hex.DecodeString(traceID) // the parser has checked both
	parent, _ = hex.DecodeString(spanID)
	return trace, parent
}

func encodeLogs(entries []audit.Entry) (proto.Message, error) {
	logs := &logspb.ScopeLogs{Scope: scope}
	for _, entry := range entries {
		stored, err := joblog.Decode(entry.Data)
		if err != nil {
			return nil, err
		}
		event, err := audit.Describe(entry)
		if err != nil {
			return nil, err
		}
		body, err := wirejson.Marshal(event)
		if err != nil {
			return nil, err
		}
		line := &logspb.LogRecord{
			TimeUnixNano: nanos(event.Time), EventName: "airlock." + event.Type, SeverityNumber: logspb.SeverityNumber_SEVERITY_NUMBER_INFO,
			Body: value(string(body)), Attributes: attributesOf(event, "airlock.cursor", event.Cursor, "airlock.action", event.Action),
		}
		if stored.Job != nil {
			line.TraceId, _ = traceOf(stored.Job)
		}
		logs.LogRecords = append(logs.LogRecords, line)
	}
	return &logspb.LogsData{ResourceLogs: []*logspb.ResourceLogs{{Resource: resource, ScopeLogs: []*logspb.ScopeLogs{logs}}}}, nil
}

func encodeTraces(entries []audit.Entry) (proto.Message, error) {
	spans := &tracepb.ScopeSpans{Scope: scope}
	for _, entry := range entries {
		stored, err := joblog.Decode(entry.Data)
		if err != nil {
			return nil, err
		}
		if !job.Concluded(stored.Job) {
			continue
		}
		event, err := audit.Describe(entry)
		if err != nil {
			return nil, err
		}
		spans.Spans = append(spans.Spans, spansOf(stored.Job, event)...)
	}
	if len(spans.Spans) == 0 {
		return nil, nil
	}
	return &tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{Resource: resource, ScopeSpans: []*tracepb.ScopeSpans{spans}}}}, nil
}

// spansOf returns a span for the whole job, and beneath it one for each stage that its last attempt reached.
func spansOf(j *record.Job, event audit.Event) []*tracepb.Span {
	r := j.Result
	trace, parent := traceOf(j)
	exitCode := ""
	if r.ExitCode != nil {
		exitCode = strconv.Itoa(int(*r.ExitCode))
	}
	submitted, took := r.GetSubmittedAt().AsTime(), r.GetTimings()
	root := &tracepb.Span{
		TraceId: trace, SpanId: idOf(8, j.Run()), ParentSpanId: parent, Name: "airlock.job", Kind: tracepb.Span_SPAN_KIND_SERVER,
		StartTimeUnixNano: nanos(submitted), EndTimeUnixNano: max(nanos(submitted), nanos(j.FinishedAt.AsTime())),
		Attributes: attributesOf(event, "airlock.command", text.Clip(event.Command, 4<<10), "airlock.lane", r.Lane, "airlock.exit_code", exitCode),
	}
	if r.Status != pb.StatusCompleted || r.Error != nil {
		root.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR, Message: cmp.Or(r.GetError().GetCode(), r.Status)}
	}
	spans := []*tracepb.Span{root}
	ms := func(n float64) time.Duration { return time.Duration(n * float64(time.Millisecond)) }
	stage := func(name string, reached bool, start time.Time, length time.Duration) {
		if reached {
			spans = append(spans, &tracepb.Span{
				TraceId: trace, SpanId: idOf(8, j.Run()+name), ParentSpanId: root.SpanId, Name: name, Kind: tracepb.Span_SPAN_KIND_INTERNAL,
				StartTimeUnixNano: nanos(start), EndTimeUnixNano: nanos(start.Add(max(length, 0))),
			})
		}
	}
	checked := j.CheckedAt.AsTime()
	stage("intake", true, submitted, ms(took.GetIntakeMs()))
	stage("classify", r.Verdict != nil, submitted.Add(ms(took.GetIntakeMs())), ms(took.GetClassifyMs()))
	stage("queue", j.StartedAt != nil, j.QueuedAt.AsTime(), ms(took.GetQueueMs()))
	stage("sandbox", j.RanAt != nil, j.StartedAt.AsTime(), ms(took.GetSandboxMs()))
	stage("monitor", j.CheckedAt != nil, checked.Add(-ms(took.GetMonitorMs())), ms(took.GetMonitorMs()))
	stage("review", r.GetApproval().GetRequired() > 0 && j.DecidedAt != nil, checked, j.DecidedAt.AsTime().Sub(checked))
	return spans
}
