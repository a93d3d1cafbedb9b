package registry

import (
	"bytes"
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func opensAs[T any](t *testing.T, name string, want T) {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name + "-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	if got, err := decode[T](name, data); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s reads as %+v (%v)", name, got, err)
	}
	newer := bytes.Replace(data, []byte(`"version": 1`), []byte(`"version": 2`), 1)
	if _, err := decode[T](name, newer); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a newer %s gave %v", name, err)
	}
}

func TestOpensEntriesOfFormat1(t *testing.T) {
	const job = "01JB8Z3V5N6Q7R8S9T0V1W2X3Y"
	opensAs(t, "account", Account{
		Role: Agent, TokenHash: "5e88", Revoked: true, Policy: json.RawMessage(`{"agent": "tidy-bot"}`),
		Standing: Standing{
			Paused: "it tripped checks", Trips: []time.Time{time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)},
			Day: "2026-01-01", Spent: 1.5, Counted: []string{job + "-1"},
		},
	})
	opensAs(t, "key", Claim{Job: job, Request: "9f86"})
	opensAs(t, "floor", uint64(42))
	opensAs(t, "model", "7c1e")
	opensAs(t, "image", Image{
		Image: &record.Image{
			Name: "tools", Digest: "sha256:1f2e", Architecture: "amd64", Env: []string{"PATH=/bin"}, Bytes: 8192, ArchiveSha256: "3d4c", Upload: job, Pieces: 1,
		},
		Source: "tools.tar", AddedAt: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC),
	})
}

func TestOpensGrantsOfFormat1(t *testing.T) {
	const job = "01JB8Z3V5N6Q7R8S9T0V1W2X3Y"
	created := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	want := &pb.GrantList{Grants: []*pb.Grant{{
		Id: "01JB8Z3V5N6Q7R8S9T0V1W2X40", Agent: "tidy-bot", Scope: "always", Author: "owner", JobId: job,
		Effect:    &pb.Effect{Kind: "delete", Path: "/work/gen/", Description: "deletions under /work/gen/"},
		CreatedAt: timestamppb.New(created),
	}, {
		Id: "01JB8Z3V5N6Q7R8S9T0V1W2X41", Agent: "tidy-bot", Scope: "session", Session: new("coding"), Author: "owner", JobId: job,
		Effect:    &pb.Effect{Kind: "request", Request: &pb.NetworkRequest{Method: "POST", Host: "example.com", Port: 443, Path: "/v1"}},
		CreatedAt: timestamppb.New(created), ExpiresAt: timestamppb.New(created.AddDate(0, 0, 1)),
	}}}
	// The entry is the list's encoding, so the fixture holds each field to its number and type.
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	opensAs(t, "grants", encoded)
}
