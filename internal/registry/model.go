package registry

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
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
		_, err = store.PutBytes(ctx, version, model)
	}
	if err != nil {
		return fmt.Errorf("store the model: %w", err)
	}
	var before string
	_, err = update(ctx, r, r.stream, modelEntry, func(current *string) error {
		before, *current = *current, version
		return nil
	})
	if err == nil && before != "" && before != version {
		if err = store.Delete(ctx, before); errors.Is(err, jetstream.ErrObjectNotFound) {
			return nil
		}
	}
	return err
}

// ModelVersion returns the version that SetModel put in use, or "".
func (r *Registry) ModelVersion(ctx context.Context) (string, error) {
	version, _, err := read[string](ctx, r.stream, modelEntry)
	return version, err
}

// Model returns a stored model.
func (r *Registry) Model(ctx context.Context, version string) ([]byte, error) {
	store, err := r.bus.CoreJS.ObjectStore(ctx, modelBucket)
	if err != nil {
		return nil, fmt.Errorf("fetch the model %s: %w", version, err)
	}
	return store.GetBytes(ctx, version)
}
