// Package textmodel runs a standard text classifier: an ONNX graph from token ids
// to logits, with its tokenizer.json and config.json.
//
// A text is never cut. It is read in windows that overlap, and the worst window
// is its result. That result does not depend on which texts share its batch.
package textmodel

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"

	"github.com/airlock/airlock/classifier/internal/infer"
	"github.com/airlock/airlock/classifier/internal/tokenize"
	"github.com/airlock/airlock/internal/text"
)

const (
	// MaxTokens bounds the time that one text can take.
	MaxTokens = 1 << 16
	// maxWindow bounds a run's memory, which grows with the square of the window.
	maxWindow = 512
)

// tokensPerRun is the size of a batch on each device.
var tokensPerRun = map[string]int{infer.CPU: 2048, infer.CUDA: 32768}

// Model is safe for concurrent use until Close.
type Model struct {
	// Version is a hash of the model's files.
	Version string

	tokenizer *tokenize.Tokenizer
	session   *infer.TextSession
	head      head
	pad       int
	// room is the tokens of a text that fit one window, beside the special ones.
	room, batchTokens int
	// turns bounds the runs at once. A long text takes many turns, so short ones pass between them.
	turns chan struct{}
}

// config is what config.json and tokenizer_config.json say.
type config struct {
	Labels      map[string]string `json:"id2label"`
	ProblemType string            `json:"problem_type"`
	ModelType   string            `json:"model_type"`
	Pad         int               `json:"pad_token_id"`
	Positions   int               `json:"max_position_embeddings"`
	GPTLength   int               `json:"n_positions"`
	MaxLength   float64           `json:"model_max_length"` // 1e30 means none
}

// window is the least of the lengths that the model's files give.
func (c config) window(truncation int) int {
	if c.Positions > 0 && slices.Contains([]string{"roberta", "xlm-roberta", "camembert", "mpnet", "longformer"}, c.ModelType) {
		c.Positions -= 2 // these count positions from after the padding id
	}
	window := maxWindow
	for _, length := range []int{c.Positions, c.GPTLength, int(min(c.MaxLength, maxWindow)), truncation} {
		if length > 0 {
			window = min(window, length)
		}
	}
	return window
}

// Open prepares a bundle from Pack, and runs it, so that one which cannot run is never installed.
func Open(bundle []byte, device string) (*Model, error) {
	files, version, err := unpack(bundle)
	if err != nil {
		return nil, err
	}
	m := &Model{Version: version, batchTokens: tokensPerRun[device], turns: make(chan struct{}, runtime.GOMAXPROCS(0))}
	var c config
	for _, name := range []string{tokenizerConfigFile, configFile, tokenizerFile} {
		data, err := text.Decode(files[name])
		switch {
		case err != nil:
		case name == tokenizerFile:
			m.tokenizer, err = tokenize.Parse(data)
		case len(data) > 0:
			err = json.Unmarshal(data, &c)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	if m.session, err = infer.NewText(files[graphFile], device); err != nil {
		return nil, err
	}
	if err := m.configure(c); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Model) configure(c config) error {
	window := cmp.Or(m.session.Width, c.window(m.tokenizer.MaxLength))
	m.pad, m.room = max(c.Pad, 0), window-len(m.tokenizer.Before)-len(m.tokenizer.After)
	if m.room < 4 {
		return fmt.Errorf("its window of %d tokens is too small", window)
	}
	probe, err := m.tokenizer.Encode("ls -l", MaxTokens)
	if err != nil {
		return fmt.Errorf("%s: %w", tokenizerFile, err)
	}
	// A full window shows whether the model takes the length that its files claim.
	logits, err := m.run(m.windows(slices.Repeat(append(probe, m.pad), m.room)[:m.room]))
	if err != nil {
		return fmt.Errorf("with %d tokens, %w; if it takes fewer, set max_position_embeddings in %s", window, err, configFile)
	}
	if m.head, err = newHead(c.Labels, len(logits[0]), c.ProblemType == "multi_label_classification"); err != nil {
		return fmt.Errorf("%s: %w", configFile, err)
	}
	return nil
}

// Close frees the model.
func (m *Model) Close() { m.session.Close() }

// Result is the model's view of one text.
type Result struct {
	// Score is the probability of a dangerous label, and Label the likeliest on that side of one half.
	Score float64
	Label string
	// Window counts from 1, and is the one of Windows that gave the score.
	Window, Windows int
	Err             error
}

// window is a model's input, and the index of the text that it is from.
type window struct {
	ids          []int
	text, number int
}

// windows covers ids. Neighbours share a quarter, so that a short command is whole in one of them.
func (m *Model) windows(ids []int) (all []window) {
	for start := 0; ; start += m.room - m.room/4 {
		last := start+m.room >= len(ids)
		part := ids[start:min(start+m.room, len(ids))]
		if last {
			part = ids[max(len(ids)-m.room, 0):]
		}
		input := slices.Concat(m.tokenizer.Before, part, m.tokenizer.After)
		if len(input) == 0 {
			input = []int{m.pad}
		}
		all = append(all, window{ids: input, number: len(all) + 1})
		if last {
			return all
		}
	}
}

// Score judges each text.
func (m *Model) Score(texts []string) []Result {
	results := make([]Result, len(texts))
	var work []window
	for i, text := range texts {
		ids, err := m.tokenizer.Encode(text, MaxTokens)
		if errors.Is(err, tokenize.ErrTooLong) {
			err = fmt.Errorf("the command has more than %d tokens", MaxTokens)
		}
		results[i].Err = err
		if err != nil {
			continue
		}
		for _, w := range m.windows(ids) {
			w.text, results[i].Windows = i, w.number
			work = append(work, w)
		}
	}
	// Windows of like length need little padding.
	slices.SortStableFunc(work, func(a, b window) int { return cmp.Compare(len(b.ids), len(a.ids)) })
	for len(work) > 0 {
		n := m.batchSize(work)
		m.score(work[:n], results)
		work = work[n:]
	}
	return results
}

// batchSize says how many of the windows, which are longest first, share the next run.
func (m *Model) batchSize(work []window) int {
	longest := len(work[0].ids)
	most := min(len(work), cmp.Or(m.session.Rows, max(m.batchTokens/cmp.Or(m.session.Width, longest), 1)))
	for n := 1; n < most && m.session.Width == 0; n++ {
		// Without a mask the model would read the padding.
		if length := len(work[n].ids); length < longest/2 || length < longest && !m.session.Masked {
			return n
		}
	}
	return most
}

func (m *Model) score(batch []window, results []Result) {
	logits, err := m.run(batch)
	if err != nil && len(batch) > 1 { // one window must not fail its neighbours
		for i := range batch {
			m.score(batch[i:i+1], results)
		}
		return
	}
	for i, w := range batch {
		r := &results[w.text]
		if err != nil {
			r.Err = err
		} else if score, label := m.head.judge(logits[i]); r.Window == 0 || score > r.Score {
			r.Score, r.Label, r.Window = score, label, w.number
		}
	}
}

// run gives each window's logits. The first window is the longest.
func (m *Model) run(batch []window) ([][]float32, error) {
	rows, width := cmp.Or(m.session.Rows, len(batch)), cmp.Or(m.session.Width, len(batch[0].ids))
	ids, mask := slices.Repeat([]int64{int64(m.pad)}, rows*width), make([]int64, rows*width)
	for row := range rows {
		for i, id := range batch[min(row, len(batch)-1)].ids { // a batch of fixed size is filled with the last
			ids[row*width+i], mask[row*width+i] = int64(id), 1
		}
	}
	m.turns <- struct{}{}
	logits, err := m.session.Run(ids, mask, width)
	<-m.turns
	if err != nil {
		return nil, fmt.Errorf("the model failed: %w", err)
	}
	if slices.ContainsFunc(logits, func(x float32) bool { return math.IsNaN(float64(x)) || math.IsInf(float64(x), 0) }) {
		return nil, errors.New("the model gave a score that is not a number")
	}
	return slices.Collect(slices.Chunk(logits, len(logits)/rows)), nil
}
