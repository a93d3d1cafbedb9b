package producer

import (
	"context"
	"runtime/debug"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/bus"
)

// LoadingHeader, on a request to reload the model, asks each producer for a first
// answer at once, with the same header. The second says how it went.
const LoadingHeader = "Airlock-Loading"

// followModel keeps the classifier on the model that the registry names: at
// once when told, and otherwise within a few seconds.
func (p *producer) followModel(ctx context.Context) error {
	if p.model == nil {
		return nil
	}
	var loading sync.Mutex
	load := func(ctx context.Context) error {
		loading.Lock()
		defer loading.Unlock()
		err := p.loadModel(ctx)
		if err != nil {
			p.Log.Error("kept the model in use", "model", p.model.Version(), "error", err)
		}
		return err
	}
	_ = load(ctx) // logged, and the shipped model serves
	p.group.Every(10*time.Second, func(ctx context.Context) { _ = load(ctx) })
	return bus.Subscribe(p.group, p.Bus.Core, bus.ReloadModel, "", func(m *nats.Msg) {
		if m.Header.Get(LoadingHeader) != "" {
			_ = m.RespondMsg(&nats.Msg{Header: m.Header})
		}
		var problem []byte
		if err := load(p.group.Context); err != nil {
			problem = []byte(err.Error())
		}
		_ = m.Respond(problem) // the caller reports a missing answer
	})
}

func (p *producer) loadModel(ctx context.Context) error {
	version, err := p.Registry.ModelVersion(ctx)
	if err != nil || version == p.loaded {
		return err
	}
	var model []byte // nil is the shipped one
	if version != "" {
		if model, err = p.Registry.Model(ctx, version); err != nil {
			return err
		}
	}
	if err := p.model.Swap(model); err != nil {
		return err
	}
	p.loaded = version
	debug.FreeOSMemory() // ONNX Runtime has its own copy, and ours may be hundreds of megabytes
	p.Log.Info("loaded a model", "model", p.model.Version())
	return nil
}
