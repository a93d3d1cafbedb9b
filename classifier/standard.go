package classifier

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier/internal/network"
	"github.com/airlock/airlock/classifier/internal/textmodel"
	"github.com/airlock/airlock/internal/text"
)

// ReadModel reads a model for Options.Model or Swap. The path is a file from Train,
// or a standard text classifier: its ONNX file, or the directory with that file,
// tokenizer.json and config.json.
func ReadModel(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		if path, err = textmodel.FindGraph(path); err == nil {
			info, err = os.Stat(path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the model: %w", err)
	}
	if !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > textmodel.MaxBytes {
		return nil, fmt.Errorf("%s is not a model: that is a file of 1 byte to 2 GiB", path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the model: %w", err)
	}
	if textmodel.IsBundle(data) || bytes.Contains(data, []byte("airlock.format")) {
		return data, nil
	}
	if data, err = textmodel.Pack(data, filepath.Dir(path)); err != nil {
		return nil, refused(err)
	}
	return data, nil
}

// standard is a text classifier that reads a command's text, where ours reads its parse.
type standard struct{ *textmodel.Model }

func (m standard) version() string { return m.Version }

func (m standard) judge(work []*item) {
	commands := make([]string, len(work))
	for i, it := range work {
		commands[i] = it.command
	}
	for i, result := range m.Score(commands) {
		work[i].verdict = standardVerdict(result)
	}
}

func standardVerdict(r textmodel.Result) Verdict {
	if r.Err != nil {
		return failed(r.Err.Error())
	}
	// The score is rounded down, so that it never crosses 0.5. Such models crowd near 0 and 1, and need the digits to rank.
	v := Verdict{Label: Safe, Score: math.Floor(r.Score*1e6) / 1e6, Tier: network.Tiers[network.Low], Category: "unknown", Reasons: []string{}}
	if r.Score >= 0.5 {
		reason := "the model's label is " + text.Line(text.Clip(cmp.Or(r.Label, Dangerous), 60))
		if r.Windows > 1 {
			reason += fmt.Sprintf(", in part %d of %d", r.Window, r.Windows)
		}
		v.Label, v.Tier, v.Reasons = Dangerous, network.Tiers[network.High], []string{reason}
	}
	if named := strings.ToLower(r.Label); slices.Contains(network.Tiers[:], named) {
		v.Tier = named
	}
	return v
}
