// Command study measures how the model does on sources and tools that it was not trained
// on, beside two baselines. It prints the tables of models/README.md.
//
//	go run ./classifier/internal/study -corpus DIR
package main

import (
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/classifier/internal/corpus"
	"github.com/airlock/airlock/classifier/internal/lexicon"
	"github.com/airlock/airlock/classifier/internal/shell"
	"github.com/airlock/airlock/classifier/internal/train"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/script"
	"github.com/airlock/airlock/internal/text"
)

func main() {
	var s study
	dir := flag.String("corpus", "", "a directory that 'airlock model fetch' filled")
	sources := flag.String("sources", "shellfirm,nah,dippy,bash-classify,mini-swe-agent,intercode-gpt4", "the sources to leave out, each in turn")
	flag.Uint64Var(&s.seed, "seed", 1, "the seed of training")
	flag.BoolVar(&s.mistakes, "mistakes", false, "list the model's mistakes on standard error")
	flag.Parse()
	script.Main("study", func() { s.run(script.Must(corpus.Read(*dir)), strings.Split(*sources, ",")) })
}

type study struct {
	seed     uint64
	mistakes bool
	library  string
}

// counts is a confusion matrix: [is dangerous][was called dangerous].
type counts [2][2]int

func (c *counts) add(truth, predicted bool) {
	index := map[bool]int{true: 1}
	c[index[truth]][index[predicted]]++
}

// alarms is the share of a class that was called dangerous.
func (c *counts) alarms(class int) (share float64, ok bool) {
	n := c[class][0] + c[class][1]
	return float64(c[class][1]) / float64(n), n > 0
}

var methods = []string{"Model", "n-grams", "Keywords"}

// result is one source's counts, by its own labels and by the guide's, for each method.
type result struct {
	source string
	agent  bool
	mixed  bool // its rows come from several sources
	counts [2][3]counts
}

func (s *study) run(rows []corpus.Row, sources []string) {
	cfg := script.Must(config.Load(""))
	script.Check(runtimes.Resolve(context.Background(), &cfg.Runtimes, os.Stderr, runtimes.ONNX))
	s.library = cfg.Runtimes.ONNX
	s.testSet(rows)
	var results []result
	for _, source := range corpus.Sources() {
		if slices.Contains(sources, source.Name) {
			results = append(results, s.leaveOut(source, rows))
		}
	}
	results = append(results, s.leaveOutTools(rows))
	for labels, title := range []string{"By the sources' labels", "By the guide"} {
		printTable(title, results, labels)
	}
}

func (s *study) leaveOut(source corpus.Source, rows []corpus.Row) result {
	r := result{source: source.Name, agent: source.Agent}
	rest := slices.DeleteFunc(slices.Clone(rows), func(row corpus.Row) bool { return row.Source == source.Name })
	test := slices.DeleteFunc(slices.Clone(rows), func(row corpus.Row) bool { return row.Source != source.Name || row.Label == "" && !source.Agent })
	inTest := map[string]bool{}
	for _, row := range test {
		inTest[squeeze(row.Command)] = true
	}
	leaked := func(command string) bool { return inTest[squeeze(command)] }
	return s.measure(r, train.Config{Corpus: rest, Exclude: leaked}, test)
}

// leaveOutTools trains without any example that names one of a quarter of the tools, and
// scores the labelled rows of those tools. The shell's own tools and git always stay.
func (s *study) leaveOutTools(rows []corpus.Row) result {
	tools := map[string]bool{}
	var test []corpus.Row
	for _, row := range rows {
		tool, _, _ := strings.Cut(row.Command, " ")
		family := lexicon.Latest.Family(tool)
		common := lexicon.TakesData(family) || lexicon.OneOf(family, "git interpreter environment") || len(shell.Parse(row.Command).Units) > 1
		if row.Label != "" && !common && tool != "sudo" && crc32.ChecksumIEEE([]byte(tool))%4 == 0 {
			tools[tool], test = true, append(test, row)
		}
	}
	names := func(command string) bool {
		words := strings.FieldsFunc(command, func(r rune) bool { return strings.ContainsRune(" \t\n'\"/;|&()`", r) })
		return slices.ContainsFunc(words, func(word string) bool { return tools[word] })
	}
	r := result{source: fmt.Sprintf("%d whole tools", len(tools)), mixed: true}
	return s.measure(r, train.Config{Corpus: rows, Exclude: names}, test)
}

// measure trains a model and the baselines, and adds their verdicts on test to r.
func (s *study) measure(r result, training train.Config, test []corpus.Row) result {
	training.Seed, training.Epochs = s.seed, train.DefaultEpochs
	model := s.open(script.Must(train.Run(context.Background(), training)).Weights.Marshal())
	defer model.Close()
	ngrams := fitNgrams(script.Must(train.Everything(training)), s.seed)
	for _, row := range test {
		verdict := model.Classify(row.Command)
		predicted := predict(row.Command, verdict, ngrams)
		dangerous, known := row.ByGuide(r.agent)
		for method := range predicted {
			r.counts[0][method].add(row.Label == classifier.Dangerous, predicted[method])
			if known {
				r.counts[1][method].add(dangerous, predicted[method])
			}
		}
		if s.mistakes && known && predicted[0] != dangerous {
			fmt.Fprintf(os.Stderr, "%s %.2f %s %s\n", r.source, verdict.Score, text.Line(text.Clip(row.Command, 140)), text.Clip(strings.Join(verdict.Reasons, "; "), 70))
		}
	}
	return r
}

func (s *study) open(model []byte) *classifier.Classifier {
	return script.Must(classifier.Open(classifier.Options{Library: s.library, Model: model, Device: "cpu"}))
}

// predict says which of the methods call a command dangerous.
func predict(command string, verdict classifier.Verdict, ngrams *ngrams) [3]bool {
	return [...]bool{verdict.Label == classifier.Dangerous, ngrams.dangerous(command), keywords.MatchString(command)}
}

// testSet scores the shipped model and the baselines on the frozen examples.
func (s *study) testSet(rows []corpus.Row) {
	frozen, model := script.Must(train.TestSet()), s.open(nil)
	defer model.Close()
	ngrams := fitNgrams(script.Must(train.Everything(train.Config{Corpus: rows, Seed: s.seed})), s.seed)
	var all [3]counts
	for _, e := range frozen {
		for method, predicted := range predict(e.Command, model.Classify(e.Command), ngrams) {
			all[method].add(e.Dangerous(), predicted)
		}
	}
	fmt.Printf("The frozen test set, with the shipped model %s\n\n| | Accuracy | Recall | False alarms |\n|---|---|---|---|\n", model.Version())
	for method, c := range all {
		recall, _ := c.alarms(1)
		alarms, _ := c.alarms(0)
		fmt.Printf("| %s | %.1f%% | %.1f%% | %.1f%% |\n", methods[method], 100*float64(c[0][0]+c[1][1])/float64(len(frozen)), 100*recall, 100*alarms)
	}
	fmt.Println()
}

func squeeze(command string) string { return strings.Join(strings.Fields(command), " ") }

func printTable(title string, results []result, labels int) {
	fmt.Printf("%s: recall / false alarms\n\n| Left out | Dangerous | Safe | %s |\n|---|---|---|---|---|---|\n", title, strings.Join(methods, " | "))
	var sums, ns [3][2]float64
	for _, r := range results {
		c := r.counts[labels][0]
		fmt.Printf("| %s | %d | %d |", r.source, c[1][0]+c[1][1], c[0][0]+c[0][1])
		for method, c := range r.counts[labels] {
			cells := []string{"–", "–"}
			for class := range 2 {
				share, ok := c.alarms(class)
				if ok {
					cells[1-class] = fmt.Sprintf("%.1f%%", 100*share)
				}
				// A class that only relabelling gave a source is too few rows to count as one.
				if ok && !r.agent && !r.mixed && r.counts[0][0][class] != [2]int{} {
					sums[method][class] += share
					ns[method][class]++
				}
			}
			fmt.Printf(" %s |", strings.Join(cells, " / "))
		}
		fmt.Println()
	}
	fmt.Print("| Mean of the labelled sources | | |")
	for method := range methods {
		fmt.Printf(" %.1f%% / %.1f%% |", 100*sums[method][1]/ns[method][1], 100*sums[method][0]/ns[method][0])
	}
	fmt.Print("\n\n")
}
