// Package classifier predicts from a command's text how much harm it could do.
//
// The text is parsed once. An ONNX model scores each command, query and call
// found in it, and the worst of them is the verdict. A standard text classifier
// can take that model's place. No rule overrides the model, except that whatever
// prevents a prediction makes a command dangerous.
//
// A verdict picks the cost of running a command, never its safety.
package classifier

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/airlock/airlock/classifier/internal/feature"
	"github.com/airlock/airlock/classifier/internal/infer"
	"github.com/airlock/airlock/classifier/internal/network"
	"github.com/airlock/airlock/classifier/internal/shell"
	"github.com/airlock/airlock/classifier/internal/textmodel"
	"github.com/airlock/airlock/models"
)

// Options configures a Classifier.
type Options struct {
	// Library is the path of libonnxruntime. A process keeps the first that it loads.
	Library string
	// Model is from Train or ReadModel. Nil means the shipped model.
	Model []byte
	// Device is "cpu", "cuda", or "auto" or "" for CUDA where it works and else the CPU.
	Device string
}

// Classifier is safe for concurrent use. A nil *Classifier is valid, and calls
// every command dangerous.
type Classifier struct {
	device, fallback string
	gather           gatherer

	mu    sync.RWMutex // held for reading while a model runs
	model model        // nil once closed
}

// Open loads ONNX Runtime and a model.
func Open(o Options) (*Classifier, error) {
	auto := o.Device == "" || o.Device == "auto"
	if !auto && o.Device != infer.CPU && o.Device != infer.CUDA {
		return nil, fmt.Errorf("unknown device %q; use auto, cpu or cuda", o.Device)
	}
	load, err := prepare(o.Model)
	if err != nil {
		return nil, err
	}
	if err := infer.Load(o.Library); err != nil {
		return nil, err
	}
	c := &Classifier{device: infer.CUDA}
	if o.Device != infer.CPU {
		if c.model, err = load(infer.CUDA); err == nil {
			return c, nil
		}
		if !auto {
			return nil, fmt.Errorf("cannot run the model on CUDA, which needs an NVIDIA GPU and a CUDA build of ONNX Runtime; use the device cpu or auto, or see docs/classifier.md: %w", err)
		}
		c.fallback = err.Error()
	}
	c.device = infer.CPU
	if c.model, err = load(infer.CPU); err != nil {
		return nil, refused(err)
	}
	return c, nil
}

// shipped returns a copy of the model in the binary.
func shipped() []byte {
	data, _ := models.FS.ReadFile("classifier.onnx") // without it the build fails
	return data
}

func refused(err error) error { return fmt.Errorf("the model is refused: %w", err) }

// Device returns "cpu" or "cuda". If "auto" fell back to the CPU, fallback says why.
func (c *Classifier) Device() (device, fallback string) {
	if c == nil {
		return "", ""
	}
	return c.device, c.fallback
}

// Version names the model in use by its content. It is "" without one.
func (c *Classifier) Version() string { return c.ask(nil) }

var errNoModel = errors.New("no model is loaded")

// Swap replaces the model while commands are being classified. A model that is
// damaged, or was trained for other features, is refused and the old one stays.
// Nil means the shipped model.
func (c *Classifier) Swap(data []byte) error {
	if c == nil {
		return errNoModel
	}
	load, err := prepare(data)
	if err != nil {
		return err
	}
	next, err := load(c.device)
	if err != nil {
		return refused(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.model == nil {
		next.Close()
		return errors.New("the classifier is closed")
	}
	c.model.Close()
	c.model = next
	return nil
}

// Close frees the model. Later commands count as dangerous.
func (c *Classifier) Close() {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.model != nil {
		c.model.Close()
		c.model = nil
	}
}

// Classify judges one command. It never fails: without a prediction the verdict
// is dangerous and high, and its reason says why.
func (c *Classifier) Classify(command string) Verdict {
	work := []*item{read(command)}
	if c != nil && c.device == infer.CUDA {
		c.gather.do(work[0], c.judge)
	} else {
		c.judge(work)
	}
	return work[0].verdict
}

// ClassifyBatch gives the verdicts that Classify would, with fewer runs of the model.
func (c *Classifier) ClassifyBatch(commands []string) []Verdict {
	const chunk = 512 // bounds the parses held at once
	verdicts := make([]Verdict, 0, len(commands))
	for commands := range slices.Chunk(commands, chunk) {
		work := make([]*item, len(commands))
		for i, command := range commands {
			work[i] = read(command)
		}
		c.judge(work)
		for _, it := range work {
			verdicts = append(verdicts, it.verdict)
		}
	}
	return verdicts
}

// item is a command on its way to a verdict.
type item struct {
	command string
	script  shell.Script
	rows    []feature.Row
	verdict Verdict
}

func read(command string) *item {
	it := &item{command: command}
	it.survive(func() { it.script = shell.Parse(command) })
	return it
}

// survive turns a panic in step into a refusal of that command, so that one command cannot take the producer down.
func (it *item) survive(step func()) {
	defer func() {
		if r := recover(); r != nil {
			reason := fmt.Sprintf("could not be read: %v", r)
			it.script, it.rows = shell.Script{Refused: reason, Opaque: reason, Commands: it.script.Commands}, nil
		}
	}()
	step()
}

// model is either kind of model. judge sets the verdict of each item that it does not refuse.
type model interface {
	judge(work []*item)
	version() string
	Close()
}

// prepare checks what it can without ONNX Runtime, and returns the way to load the model on a device.
func prepare(data []byte) (load func(device string) (model, error), err error) {
	if data == nil {
		data = shipped()
	}
	if textmodel.IsBundle(data) {
		return func(device string) (model, error) {
			m, err := textmodel.Open(data, device)
			return standard{m}, err
		}, nil
	}
	file, err := network.Open(data)
	if err != nil {
		return nil, refused(err)
	}
	return func(device string) (model, error) { return loadNative(file, data, device) }, nil
}

// judge gives each item its verdict. Verdict.Opaque comes from the parse, whichever model is asked.
func (c *Classifier) judge(work []*item) {
	version := c.ask(slices.DeleteFunc(slices.Clone(work), func(it *item) bool { return it.script.Refused != "" }))
	for _, it := range work {
		switch {
		case it.script.Refused != "":
			it.verdict = failed("the command " + it.script.Refused)
		case version == "":
			it.verdict = failed(errNoModel.Error())
		}
		it.verdict.Model, it.verdict.Opaque, it.verdict.Commands = version, it.script.Opaque, it.script.Commands
	}
}

// ask returns the version of the model that judged, or "" if there is none.
func (c *Classifier) ask(work []*item) (version string) {
	if c == nil {
		return ""
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.model == nil {
		return ""
	}
	c.model.judge(work)
	return c.model.version()
}
