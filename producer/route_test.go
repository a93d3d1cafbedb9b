package producer

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestRoute(t *testing.T) {
	safe, opaque := classifier.Verdict{Label: "safe"}, classifier.Verdict{Label: "safe", Opaque: "a script"}
	var noModel *classifier.Classifier
	for name, c := range map[string]struct {
		verdict   classifier.Verdict
		request   *pb.Request
		isolation string
		want      string
	}{
		"plain":                 {safe, &pb.Request{Env: map[string]string{"TZ": "UTC"}}, policy.IsolationAuto, pb.LaneNamespace},
		"no model":              {noModel.Classify("ls"), &pb.Request{}, policy.IsolationTrustClassifier, pb.LaneGVisor},
		"doubtful":              {classifier.Verdict{Label: "safe", Score: 0.4}, &pb.Request{}, policy.IsolationTrustClassifier, pb.LaneGVisor},
		"opaque":                {opaque, &pb.Request{}, policy.IsolationAuto, pb.LaneGVisor},
		"opaque, but trusted":   {opaque, &pb.Request{}, policy.IsolationTrustClassifier, pb.LaneNamespace},
		"preloads a library":    {safe, &pb.Request{Env: map[string]string{"LD_PRELOAD": "x"}}, policy.IsolationAuto, pb.LaneGVisor},
		"code":                  {safe, &pb.Request{Code: "ls", Language: "bash"}, policy.IsolationAuto, pb.LaneGVisor},
		"always, by the policy": {safe, &pb.Request{}, policy.IsolationGVisor, pb.LaneGVisor},
	} {
		if lane, reason := route(c.verdict, c.request, c.isolation); lane != c.want {
			t.Errorf("%s: %s, because %s", name, lane, reason)
		}
	}
}

func FuzzReadRequest(f *testing.F) {
	for _, seed := range []string{"ls", `{"command":"ls","env":{"A":"1"}}`, "\xef\xbb\xbf{", `{"argv":[""]}`, "\xff"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		q, refusal := readRequest(nil, body)
		if _, err := proto.Marshal(&record.Job{Request: q, Result: &pb.Result{Error: refusal}}); err != nil {
			t.Fatalf("it could not be recorded: %v", err)
		}
		if refusal == nil && q.Command == string(body) && bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
			t.Fatalf("%q would run as a command", body)
		}
	})
}
