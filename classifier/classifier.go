// Package classifier predicts from a command's text how much harm it could do.
//
// The text is parsed once. An ONNX model scores each command, query and call
// found in it, and the worst of them is the verdict. No rule overrides the
// model, except that whatever prevents a prediction makes a command dangerous.
//
// A verdict picks the cost of running a command, never its safety.
package classifier

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/airlock/airlock/classifier/internal/feature"
	"github.com/airlock/airlock/classifier/internal/infer"
	"github.com/airlock/airlock/classifier/internal/network"
	"github.com/airlock/airlock/classifier/internal/shell"
	"github.com/airlock/airlock/models"
)

// Options configures a Classifier.
type Options struct {
	// Library is the path of libonnxruntime. A process keeps the first that it loads.
	Library string
	// Model is an ONNX file from Train. Nil means the shipped model.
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
	model *model       // nil once closed
}

// Open loads ONNX Runtime and a model.
func Open(o Options) (*Classifier, error) {
	auto := o.Device == "" || o.Device == "auto"
	if !auto && o.Device != infer.CPU && o.Device != infer.CUDA {
		return nil, fmt.Errorf("unknown device %q; use auto, cpu or cuda", o.Device)
	}
	if o.Model == nil {
		o.Model = shipped()
	}
	file, err := network.Open(o.Model)
	if err != nil {
		return nil, refused(err)
	}
	if err := infer.Load(o.Library); err != nil {
		return nil, err
	}
	c := &Classifier{device: infer.CUDA}
	if o.Device != infer.CPU {
		if c.model, err = load(file, o.Model, infer.CUDA); err == nil {
			return c, nil
		}
		if !auto {
			return nil, fmt.Errorf("cannot run the model on CUDA, which needs an NVIDIA GPU and a CUDA build of ONNX Runtime; use the device cpu or auto, or see docs/classifier.md: %w", err)
		}
		c.fallback = err.Error()
	}
	c.device = infer.CPU
	if c.model, err = load(file, o.Model, infer.CPU); err != nil {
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
func (c *Classifier) Version() string {
	if c == nil {
		return ""
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.model == nil {
		return ""
	}
	return c.model.version
}

var errNoModel = errors.New("no model is loaded")

// Swap replaces the model while commands are being classified. A model that is
// damaged, or was trained for other features, is refused and the old one stays.
// Nil means the shipped model.
func (c *Classifier) Swap(data []byte) error {
	if c == nil {
		return errNoModel
	}
	if data == nil {
		data = shipped()
	}
	file, err := network.Open(data)
	if err != nil {
		return refused(err)
	}
	next, err := load(file, data, c.device)
	if err != nil {
		return refused(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.model == nil {
		next.session.Close()
		return errors.New("the classifier is closed")
	}
	c.model.session.Close()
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
		c.model.session.Close()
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
	work := make([]*item, 0, min(chunk, len(commands)))
	for i, command := range commands {
		if work = append(work, read(command)); len(work) == chunk || i == len(commands)-1 {
			c.judge(work)
			for _, it := range work {
				verdicts = append(verdicts, it.verdict)
			}
			work = work[:0]
		}
	}
	return verdicts
}

// item is a command on its way to a verdict.
type item struct {
	script  shell.Script
	rows    []feature.Row
	verdict Verdict
}

func read(command string) (it *item) {
	it = &item{}
	defer func() {
		if r := recover(); r != nil { // one command must not take the producer down
			reason := fmt.Sprintf("could not be read: %v", r)
			it.script, it.rows = shell.Script{Refused: reason, Opaque: reason, Commands: it.script.Commands}, nil
		}
	}()
	if it.script = shell.Parse(command); it.script.Refused == "" {
		it.rows = feature.Extract(it.script)
	}
	return it
}

func (c *Classifier) judge(work []*item) {
	scores, version, err := c.score(work)
	for _, it := range work {
		switch {
		case it.script.Refused != "":
			it.verdict = failed("the command " + it.script.Refused)
		case err != nil:
			it.verdict = failed(err.Error())
		default:
			n := len(it.rows) * network.Outputs
			it.verdict, scores = decide(it, scores[:n]), scores[n:]
		}
		it.verdict.Model, it.verdict.Opaque, it.verdict.Commands = version, it.script.Opaque, it.script.Commands
	}
}

func (c *Classifier) score(work []*item) (scores []float32, version string, err error) {
	if c == nil {
		return nil, "", errNoModel
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.model == nil {
		return nil, "", errNoModel
	}
	scores, err = c.model.score(work)
	return scores, c.model.version, err
}

type model struct {
	session *infer.Session
	index   network.Index
	version string
}

// load prepares a model and runs it once, so that one which cannot run is never installed.
func load(file *network.File, data []byte, device string) (*model, error) {
	session, err := infer.New(data, device)
	if err != nil {
		return nil, err
	}
	m := &model{session: session, version: file.Version}
	if err := m.run([]int32{0, int32(len(file.Features))}, 2, make([]float32, network.Outputs)); err != nil {
		session.Close()
		return nil, err
	}
	m.index = network.NewIndex(file.Features)
	return m, nil
}

func (m *model) score(work []*item) ([]float32, error) {
	const maxCells = 1 << 16 // bounds the memory of one run
	var known []int32
	ends := []int{0}
	for _, it := range work {
		for _, row := range it.rows {
			known = m.index.Append(known, row.IDs)
			ends = append(ends, len(known))
		}
	}
	rows := len(ends) - 1
	scores := make([]float32, rows*network.Outputs)
	for from, to := 0, 0; from < rows; from = to {
		width := 1
		for ; to < rows; to++ {
			wider := max(width, ends[to+1]-ends[to])
			if to > from && wider*(to+1-from) > maxCells {
				break
			}
			width = wider
		}
		padded := make([]int32, (to-from)*width)
		for r := from; r < to; r++ {
			copy(padded[(r-from)*width:], known[ends[r]:ends[r+1]])
		}
		if err := m.run(padded, width, scores[from*network.Outputs:to*network.Outputs]); err != nil {
			return nil, err
		}
	}
	return scores, nil
}

func (m *model) run(features []int32, width int, scores []float32) error {
	if err := m.session.Run(features, width, scores); err != nil {
		return fmt.Errorf("the model failed: %w", err)
	}
	for _, s := range scores {
		if math.IsNaN(float64(s)) {
			return errors.New("the model gave a score that is not a number")
		}
	}
	return nil
}
