package producer

import (
	"context"
	"runtime/debug"
	"sync"
	"time"
)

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
	return p.OnReloadModel(p.group, load)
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
