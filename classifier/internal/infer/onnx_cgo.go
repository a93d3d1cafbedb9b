//go:build cgo

package infer

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	ort "github.com/yalue/onnxruntime_go"

	"github.com/airlock/airlock/classifier/internal/network"
)

var loading sync.Mutex

// Load loads the library, unless the process already has one.
func Load(library string) error {
	loading.Lock()
	defer loading.Unlock()
	if library == "" {
		return errors.New("no ONNX Runtime library is set; run 'airlock setup'")
	}
	if _, err := os.Stat(library); err != nil {
		return fmt.Errorf("ONNX Runtime is missing: %w; run 'airlock setup'", err)
	}
	if ort.IsInitialized() {
		return nil
	}
	// The library sends telemetry unless this is set before it starts.
	if err := os.Setenv("ORT_DISABLE_TELEMETRY", "1"); err != nil {
		return err
	}
	ort.SetSharedLibraryPath(library)
	if err := ort.InitializeEnvironment(ort.WithLogLevelFatal()); err != nil {
		return fmt.Errorf("cannot load ONNX Runtime from %s (version 1.24 or later is needed): %w", library, err)
	}
	return nil
}

// Session is a model made ready on a device.
type Session struct{ session *ort.DynamicAdvancedSession }

// New prepares a model. Load must have succeeded.
func New(model []byte, device string) (*Session, error) {
	options, err := newOptions(device)
	if err != nil {
		return nil, err
	}
	defer func() { _ = options.Destroy() }()
	// A run takes microseconds: callers supply the parallelism, and a thread pool would only spin.
	if err := errors.Join(options.SetIntraOpNumThreads(1), options.SetInterOpNumThreads(1), options.SetMemPattern(false)); err != nil {
		return nil, err
	}
	session, err := ort.NewDynamicAdvancedSessionWithONNXData(model, []string{network.InputName}, []string{network.OutputName}, options)
	if err != nil {
		return nil, err
	}
	return &Session{session}, nil
}

func newOptions(device string) (*ort.SessionOptions, error) {
	options, err := ort.NewSessionOptions()
	if err != nil || device != CUDA {
		return options, err
	}
	if err := useCUDA(options); err != nil {
		_ = options.Destroy()
		// What comes before the cause is a C++ signature.
		if _, cause, ok := strings.Cut(err.Error(), " with error: "); ok {
			err = errors.New("ONNX Runtime cannot load its CUDA provider: " + strings.TrimSpace(cause))
		}
		return nil, err
	}
	return options, nil
}

func useCUDA(options *ort.SessionOptions) error {
	cuda, err := ort.NewCUDAProviderOptions()
	if err != nil {
		return err
	}
	defer func() { _ = cuda.Destroy() }()
	// Without TF32 a score differs from the CPU's only by rounding.
	if err := cuda.Update(map[string]string{"use_tf32": "0"}); err != nil {
		return err
	}
	return options.AppendExecutionProviderCUDA(cuda)
}

// Run scores rows of width features each, into network.Outputs numbers a row.
func (s *Session) Run(features []int32, width int, scores []float32) error {
	rows := int64(len(features) / width)
	in, err := ort.NewTensor(ort.Shape{rows, int64(width)}, features)
	if err != nil {
		return err
	}
	defer func() { _ = in.Destroy() }()
	out, err := ort.NewTensor(ort.Shape{rows, int64(network.Outputs)}, scores)
	if err != nil {
		return err
	}
	defer func() { _ = out.Destroy() }()
	return s.session.Run([]ort.Value{in}, []ort.Value{out})
}

// Close frees the session.
func (s *Session) Close() { _ = s.session.Destroy() }
