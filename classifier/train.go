package classifier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/airlock/airlock/classifier/internal/corpus"
	"github.com/airlock/airlock/classifier/internal/network"
	"github.com/airlock/airlock/classifier/internal/train"
	"github.com/airlock/airlock/internal/text"
)

// TrainOptions configures Train. The built-in examples are always used.
type TrainOptions struct {
	// Corpus is a directory that FetchCorpus filled. With one, training starts
	// afresh. Without, it continues from the shipped model, and so keeps what
	// that learned from the corpus.
	Corpus string
	// Examples names files of further examples, which outweigh all others: JSON
	// Lines, CSV or TSV with "command" and "tier" or "label", or the form of models/LABELLING.md.
	Examples []string
	Seed     uint64
	// Format says how to read the files of Examples.
	Format EvalFormat
	// Force accepts a model that Examples made lose built-in dangerous cases.
	Force bool
	// Epochs is the number of passes over the data. Zero means the default.
	Epochs int
	// OnEpoch, if set, is called after each pass.
	OnEpoch func(Epoch)
}

// Epoch is the loss and accuracy of one pass over the data.
type Epoch = train.Epoch

// Training is a new model and what went into it.
type Training struct {
	Model   []byte `json:"-"` // an ONNX file, for Options.Model or Swap
	Version string `json:"version"`
	// Base is the version that training continued from, or "".
	Base string `json:"base"`
	train.Account
}

// Flip is a command whose label was changed by an operator's examples.
type Flip = train.Flip

// LostCasesError refuses a model that calls built-in dangerous cases safe because of an operator's examples.
type LostCasesError struct {
	Commands []string
}

func (e *LostCasesError) Error() string {
	return fmt.Sprintf("your examples make the model call %s safe, such as %q",
		text.Count(int64(len(e.Commands)), "built-in dangerous case"), text.Clip(e.Commands[0], 80))
}

const maxEpochs = 200

// Train fits a model, on one core and without ONNX Runtime. The same options
// give the same file. Without Force, it may return a *LostCasesError.
func Train(ctx context.Context, o TrainOptions) (*Training, error) {
	if o.Epochs < 0 || o.Epochs > maxEpochs {
		return nil, fmt.Errorf("cannot train for %d epochs; choose 1 to %d", o.Epochs, maxEpochs)
	}
	config := train.Config{Seed: o.Seed, Epochs: cmp.Or(o.Epochs, train.DefaultEpochs), OnEpoch: o.OnEpoch}
	var t Training
	var err error
	if config.Own, err = train.ReadExamples(os.ReadFile, o.Format, o.Examples...); err != nil {
		return nil, err
	}
	if o.Corpus != "" {
		config.Corpus, err = corpus.Read(o.Corpus)
	} else {
		config.Base, t.Base, err = shippedWeights()
	}
	if err != nil {
		return nil, err
	}
	result, err := train.Run(ctx, config)
	if err != nil {
		return nil, err
	}
	var lost []string
	for _, flip := range result.Flipped {
		if flip.Lost {
			lost = append(lost, flip.Command)
		}
	}
	if len(lost) > 0 && !o.Force {
		return nil, &LostCasesError{lost}
	}
	t.Model, t.Account = result.Weights.Marshal(), result.Account
	file, err := network.Open(t.Model)
	if err != nil {
		return nil, refused(err)
	}
	t.Version = file.Version
	return &t, nil
}

func shippedWeights() (*network.Weights, string, error) {
	file, err := network.Open(shipped())
	if err != nil {
		return nil, "", refused(err)
	}
	weights, err := file.Weights()
	return weights, file.Version, err
}

// FetchCorpus downloads the public sources that the model card lists into dir,
// with git, and calls done after each. A source that fails does not stop the others.
func FetchCorpus(ctx context.Context, dir string, done func(source, licence string, rows int)) error {
	var failures []error
	for _, source := range corpus.Sources() {
		switch rows, err := source.Fetch(ctx, dir); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			failures = append(failures, err)
		default:
			done(source.Name, source.Licence, rows)
		}
	}
	return errors.Join(failures...)
}
