package stack

import (
	"context"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/internal/routine"
)

// reviveSpace must be writable before the store is opened again, since opening it writes.
const reviveSpace = 4 << 20

// keepStoring reopens JetStream's store after a write error, such as a full disk,
// from which it does not recover by itself. Clients stay connected meanwhile.
// trouble signals that the server has logged an error.
func keepStoring(ctx context.Context, srv *server.Server, settings server.JetStreamConfig, trouble <-chan struct{}, log *slog.Logger) {
	settings.StoreDir = filepath.Dir(settings.StoreDir) // the server adds the last part again
	const shortest = 250 * time.Millisecond
	for {
		select {
		case <-ctx.Done():
			return
		case <-trouble:
		}
		for pause := shortest; routine.Sleep(ctx, pause) && srv.Healthz(nil).Error != ""; {
			if disk.Of(settings.StoreDir).Free < reviveSpace || disk.TryWrite(settings.StoreDir, reviveSpace) != nil {
				continue
			}
			if err := reopenStore(srv, settings); err != nil {
				log.Error("could not reopen the event log", "error", err)
			} else {
				log.Info("reopened the event log after a write error")
			}
			pause = min(2*pause, time.Minute)
		}
	}
}

func reopenStore(srv *server.Server, settings server.JetStreamConfig) error {
	if err := srv.ShutdownJetStream(); err != nil {
		return err
	}
	return srv.EnableJetStream(&settings)
}
