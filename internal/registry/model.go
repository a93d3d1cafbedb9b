package registry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/airlock/airlock/internal/record"
)

const (
	modelBucket = "AIRLOCK_MODELS"
	modelEntry  = prefix + "model"
)

// SetModel stores a model under its version and puts it in use. The empty
// version goes back to the model that ships in the binary.
func (r *Registry) SetModel(ctx context.Context, version string, model []byte) error {
	store, err := r.bus.CoreJS.CreateOrUpdateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: modelBucket, Replicas: r.bus.Replicas})
	if err == nil && version != "" {
		err = putModel(ctx, store, version, model)
	}
	if err != nil {
		return fmt.Errorf("store the model: %w", err)
	}
	var before string
	_, err = updateRecorded(ctx, r, modelEntry, func(current *string) (*record.Admin, error) {
		before, *current = *current, version
		return &record.Admin{Action: record.ModelLoad, Subject: cmp.Or(version, "shipped"), Detail: "replaces " + cmp.Or(before, "shipped")}, nil
	})
	if err == nil && before != "" && before != version {
		if err = store.Delete(ctx, before); errors.Is(err, jetstream.ErrObjectNotFound) {
			return nil
		}
	}
	return err
}

// transferTime is how long a model may take to store or fetch. The client's default is seconds.
func transferTime(size uint64) time.Duration {
	return time.Minute + time.Duration(size>>21)*time.Second
}

func putModel(ctx context.Context, store jetstream.ObjectStore, version string, model []byte) error {
	ctx, cancel := context.WithTimeout(ctx, transferTime(uint64(len(model))))
	defer cancel()
	throttled := &throttledReader{rest: bytes.NewReader(model), stored: func() (uint64, error) {
		status, err := store.Status(ctx)
		if err != nil {
			return 0, err
		}
		return status.Size(), nil
	}}
	_, err := store.Put(ctx, jetstream.ObjectMeta{Name: version}, throttled)
	return err
}

// throttledReader lets the store catch up after each burst. Put does not wait for it,
// and the server drops what arrives while 128 MB are queued.
type throttledReader struct {
	rest   io.Reader
	stored func() (uint64, error)
	// sent counts from where the store stood at the first read. It may reach allowed.
	sent, allowed uint64
}

func (p *throttledReader) Read(into []byte) (int, error) {
	const burst = 16 << 20
	for p.sent >= p.allowed {
		stored, err := p.stored()
		if err != nil {
			return 0, err
		}
		if p.allowed == 0 {
			p.sent = stored
		} else {
			time.Sleep(10 * time.Millisecond)
		}
		p.allowed = stored + burst
	}
	n, err := p.rest.Read(into)
	p.sent += uint64(n)
	return n, err
}

// ModelVersion returns the version that SetModel put in use, or "".
func (r *Registry) ModelVersion(ctx context.Context) (string, error) {
	version, _, err := read[string](ctx, r.stream, modelEntry)
	return version, err
}

// Model returns a stored model.
func (r *Registry) Model(ctx context.Context, version string) (model []byte, err error) {
	store, err := r.bus.CoreJS.ObjectStore(ctx, modelBucket)
	if err == nil {
		model, err = getModel(ctx, store, version)
	}
	if err != nil {
		return nil, fmt.Errorf("fetch the model %s: %w", version, err)
	}
	return model, nil
}

func getModel(ctx context.Context, store jetstream.ObjectStore, version string) ([]byte, error) {
	info, err := store.GetInfo(ctx, version)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, transferTime(info.Size))
	defer cancel()
	return store.GetBytes(ctx, version)
}
