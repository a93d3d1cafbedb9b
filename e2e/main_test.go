// Package e2e_test uses Airlock as its users do: the real program and stack,
// through the CLI, the Go client and stock NATS clients.
package e2e_test

import (
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
