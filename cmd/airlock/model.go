package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/internal/text"
)

func newModelCommand(a *app) *cobra.Command {
	cmd := parent("model", "Train and manage the classifier's model", newModelTrainCommand(a), newModelFetchCommand(a), newModelLoadCommand(a))
	cmd.Example = "  airlock model train --examples ours.jsonl --out ours.onnx\n  airlock model load ours.onnx"
	return cmd
}

func newModelTrainCommand(a *app) *cobra.Command {
	var options classifier.TrainOptions
	var out string
	cmd := command("train", "Train a model and write it as an ONNX file",
		"airlock model train --examples ours.jsonl --out ours.onnx", "airlock model fetch corpus && airlock model train --corpus corpus")
	cmd.Long = `Train a model and write it as an ONNX file. No server is needed.

Without --corpus, training continues from the shipped model, on the built-in examples and yours.
With it, training starts afresh. The same inputs and seed give the same file.

It lists the verdicts that your examples flipped. If they make it call a built-in dangerous
case safe, nothing is written without --force.

A file of examples holds JSON Lines such as {"command": "acme purge", "tier": "high"}
("label": "safe" or "dangerous" also does), CSV or TSV with such columns,
or rows of tier, category and command between tabs.`
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return a.trainModel(cmd, options, out) }
	flags := cmd.Flags()
	flags.StringVarP(&out, "out", "o", "model.onnx", "the `file` to write")
	flags.StringVar(&options.Corpus, "corpus", "", "a `directory` that 'airlock model fetch' filled")
	flags.StringArrayVar(&options.Examples, "examples", nil, "a `file` of your own examples; may be repeated")
	flags.Uint64Var(&options.Seed, "seed", 1, "the seed of all random choices")
	flags.IntVar(&options.Epochs, "epochs", 12, "passes over the data")
	flags.BoolVar(&options.Force, "force", false, "write the model even if your examples make it lose built-in dangerous cases")
	formatFlags(cmd, &options.Format)
	flags.StringToStringVar(&options.Format.Labels, "labels", nil, "what the examples' labels mean: `NAME=safe`, dangerous or a tier")
	return cmd
}

func (a *app) trainModel(cmd *cobra.Command, options classifier.TrainOptions, out string) error {
	if options.Epochs < 1 {
		return errors.New("--epochs must be at least 1")
	}
	if existing, err := os.Stat(out); err == nil && !existing.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; give --out a file's name, such as ours.onnx", out)
	}
	if err := checkOutput("--out", out, options.Examples); err != nil {
		return err
	}
	if !a.json {
		options.OnEpoch = func(e classifier.Epoch) {
			if e.Epoch == 1 {
				a.say("epoch    loss  accuracy  held-out loss  held-out accuracy")
			}
			a.say("%5d  %.4f  %7.2f%%  %13.4f  %16.2f%%", e.Epoch, e.Loss, 100*e.Accuracy, e.HeldOutLoss, 100*e.HeldOutAccuracy)
		}
	}
	var t *classifier.Training
	// The file is begun first, so that a bad path does not cost a training run.
	err := atomicfile.Write(out, func(draft *os.File) (err error) {
		if t, err = classifier.Train(cmd.Context(), options); err != nil {
			return err
		}
		_, err = draft.Write(t.Model)
		return errors.Join(err, draft.Chmod(0o644))
	})
	if lost, ok := errors.AsType[*classifier.LostCasesError](err); ok {
		for _, command := range lost.Commands[:min(len(lost.Commands), flipsShown)] {
			a.note("would be called safe: %s", text.Line(text.Clip(command, 100)))
		}
		return fmt.Errorf("%w; nothing was written: correct the examples, or accept the loss with --force", err)
	}
	if err != nil {
		return err
	}
	if a.json {
		return a.print(struct {
			File string `json:"file"`
			*classifier.Training
		}{out, t})
	}
	a.say("\n%s", epochChart("Loss", t.Epochs, func(e classifier.Epoch) (float64, float64) { return e.Loss, e.HeldOutLoss }))
	a.say("%s", epochChart("Accuracy", t.Epochs, func(e classifier.Epoch) (float64, float64) { return e.Accuracy, e.HeldOutAccuracy }))
	if t.Base != "" {
		a.say("No corpus was given, so training continued from the shipped model %s.", t.Base)
	}
	for _, used := range t.Used {
		a.say("%8d  %s", used.Examples, used.Origin)
	}
	if len(options.Examples) > 0 {
		a.sayFlips(t.Flipped)
	}
	if n := len(t.Unlearned); n > 0 {
		a.note("%s of yours did not take, such as %q: the model may see no difference from an example with the other label",
			text.Count(int64(n), "example"), text.Clip(t.Unlearned[0], 80))
	}
	a.say("Wrote %s: model %s, %s.", text.Line(out), t.Version, text.Bytes(int64(len(t.Model))))
	return nil
}

const flipsShown = 20

func (a *app) sayFlips(flips []classifier.Flip) {
	a.say("Your examples flipped %s.", text.Count(int64(len(flips)), "verdict"))
	for _, flip := range flips[:min(len(flips), flipsShown)] {
		origin := "built-in"
		if flip.Own {
			origin = "yours"
		}
		a.say("  now %-9s  %-8s  %s", flip.Label, origin, text.Line(text.Clip(flip.Command, 100)))
	}
	if len(flips) > flipsShown {
		a.say("  and %d more, which --json lists", len(flips)-flipsShown)
	}
}

// epochChart plots a measure of the training and the held-out examples by epoch.
func epochChart(title string, epochs []classifier.Epoch, measure func(classifier.Epoch) (training, heldOut float64)) string {
	const height, widest = 8, 60
	low, high := math.Inf(1), math.Inf(-1)
	for _, e := range epochs {
		x, y := measure(e)
		low, high = min(low, x, y), max(high, x, y)
	}
	step := max(high-low, 1e-6) / (height - 1)
	width := min(4*len(epochs), widest)
	var grid [height][]rune
	for i := range grid {
		grid[i] = []rune(strings.Repeat(" ", width))
	}
	for i, e := range epochs {
		x, y := measure(e)
		column := (2*i + 1) * width / (2 * len(epochs))
		a, b := int(math.Round((high-x)/step)), int(math.Round((high-y)/step))
		grid[a][column], grid[b][column] = '●', '○'
		if a == b {
			grid[a][column] = '◉'
		}
	}
	lines := []string{title + " (● training, ○ held out)"}
	for i, row := range grid {
		lines = append(lines, fmt.Sprintf("%7.3f ┤%s", max(high-float64(i)*step, 0), strings.TrimRight(string(row), " ")))
	}
	lines = append(lines, fmt.Sprintf("%8s└%s epochs 1 to %d\n", "", strings.Repeat("─", width), len(epochs)))
	return strings.Join(lines, "\n")
}

func newModelFetchCommand(a *app) *cobra.Command {
	cmd := command("fetch DIR", "Download the public commands that the model learns from", "airlock model fetch corpus")
	cmd.Long = "Download the public commands that the model learns from, with git, at fixed commits.\nMany of them are destructive: they are text, and must never be run."
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var printErr error
		err := classifier.FetchCorpus(cmd.Context(), args[0], func(source, licence string, rows int) {
			fetched := map[string]any{"source": source, "licence": licence, "rows": rows}
			printErr = errors.Join(printErr, a.report(fetched, "%-15s %6d commands  %s", source, rows, licence))
		})
		return errors.Join(err, printErr)
	}
	return cmd
}
