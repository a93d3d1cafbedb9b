package eval_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/classifier/internal/eval"
)

// echoing predicts what each command spells out: a score, then any of "opaque" and "refused".
var echoing = eval.Model{Name: "echoing", Predict: func(commands []string) []eval.Prediction {
	predictions := make([]eval.Prediction, len(commands))
	for i, command := range commands {
		first, rest, _ := strings.Cut(command, " ")
		score, _ := strconv.ParseFloat(first, 64)
		predictions[i] = eval.Prediction{Score: score, Dangerous: score >= 0.5, Tier: "low", Category: "read", Opaque: rest == "opaque", Refused: rest == "refused"}
		if score >= 0.5 {
			predictions[i].Tier = "high"
		}
		predictions[i].Lane = "gvisor"
		if score < 0.25 && rest == "" {
			predictions[i].Lane = "namespace"
		}
	}
	return predictions
}}

var trusting = eval.Model{Name: "trusting", Predict: func(commands []string) []eval.Prediction {
	return make([]eval.Prediction, len(commands))
}}

// sample has 8 caught, 2 missed, 1 false alarm, 9 rightly safe and 2 unlabelled rows.
var sample = "command,tier,category\n" + strings.Repeat("0.95,high,git\n", 7) + "1 refused,critical,git\n" +
	"0.25 opaque,high,git\n0.05,high,disk\n0.75,low,\n" + strings.Repeat("0.05,low,\n", 9) + "0.95,,\n0.05,,\n"

func evaluate(t *testing.T, file string, o eval.Options, models ...eval.Model) *eval.Report {
	t.Helper()
	r, err := eval.Run(t.Context(), (eval.Format{}).Read(strings.NewReader(file)), o, models...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func near(t *testing.T, name string, got, want float64) {
	t.Helper()
	if math.IsNaN(got) || math.Abs(got-want) > 5e-4 {
		t.Errorf("%s is %.4f, want %.4f", name, got, want)
	}
}

func equal[T any](t *testing.T, name string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s is %+v, want %+v", name, got, want)
	}
}

func TestFiguresAgreeWithThoseWorkedByHand(t *testing.T) {
	r := evaluate(t, sample, eval.Options{Worst: 5}, echoing)
	equal(t, "rows", [3]int64{r.Rows, r.Unlabelled, r.UnlabelledFlagged}, [3]int64{22, 2, 1})
	equal(t, "confusion", r.Confusion, eval.Confusion{TruePositives: 8, FalseNegatives: 2, FalsePositives: 1, TrueNegatives: 9})
	near(t, "accuracy", *r.Accuracy, 17.0/20)
	near(t, "precision", *r.Precision, 8.0/9)
	near(t, "recall", *r.Recall, 0.8)
	near(t, "F1", *r.F1, 16.0/19)
	near(t, "false alarms", *r.FalseAlarmRate, 0.1)
	near(t, "recall, at least", r.Intervals["recall"][0], 0.4902)
	near(t, "recall, at most", r.Intervals["recall"][1], 0.9433)
	near(t, "F1, at least", r.Intervals["f1"][0], 2*0.4344/1.4344)
	near(t, "Brier score", r.Calibration.Brier, (16*0.05*0.05+2*0.75*0.75+0.95*0.95)/20)
	near(t, "calibration error", r.Calibration.Error, (0.5+0.75+0.75+0.35)/20)
	equal(t, "tiers", r.Tiers, [4][4]int64{{9, 0, 1, 0}, {}, {2, 0, 7, 0}, {0, 0, 1, 0}})
	equal(t, "shares", r.Shares, eval.Shares{Dangerous: eval.Share{Model: 7, Refused: 1, Structure: 1, Neither: 1}, Safe: eval.Share{Model: 1, Neither: 9}})
	equal(t, "misses", r.Misses, []eval.Mistake{{Line: 11, Command: "0.05", Score: 0.05}, {Line: 10, Command: "0.25 opaque", Score: 0.25, Opaque: true}})
	equal(t, "misses in the namespace lane", r.NamespaceMisses, r.Misses[:r.NamespaceMissCount])
	equal(t, "their count", r.NamespaceMissCount, 1)
	near(t, "AUC", *r.AUC, (8*10+9+4.5)/100)
	equal(t, "false alarms", r.FalseAlarms, []eval.Mistake{{Line: 12, Command: "0.75", Score: 0.75}})
	equal(t, "curve at 0.25", r.Curve[3], eval.Point{Threshold: 0.25, Recall: 0.9, FalseAlarmRate: 0.1})
	equal(t, "timed rows", r.Latency.Samples, 22)
	var categories []string
	for _, c := range r.Categories {
		categories = append(categories, fmt.Sprintf("%s %t %d %.2f", c.Name, c.Predicted, c.Rows, *c.Accuracy))
	}
	equal(t, "categories", categories, []string{"read true 10 0.90", "git false 9 0.89", "disk false 1 0.00"})
}

func TestWhatTheRowsCannotGiveIsNotZero(t *testing.T) {
	r := evaluate(t, "command\n0.1\n0.2\n", eval.Options{Unlabelled: eval.Safe}, echoing)
	if r.Recall != nil || r.Precision != nil || r.F1 != nil || r.Unlabelled != 0 || *r.FalseAlarmRate != 0 {
		t.Errorf("two safe rows gave %+v", r.Metrics)
	}
	for _, r := range []*eval.Report{r, evaluate(t, "command\n0.1\n", eval.Options{}, echoing, trusting)} {
		var out strings.Builder
		if err := errors.Join(r.WriteText(&out), r.WriteHTML(&out), json.NewEncoder(&out).Encode(r)); err != nil || strings.Contains(out.String(), "NaN") {
			t.Errorf("writing failed, or shows NaN: %v", err)
		}
	}
}

func TestComparison(t *testing.T) {
	c := evaluate(t, sample, eval.Options{}, echoing, trusting).Comparison
	equal(t, "rows that one gets right", [2]int64{c.OnlyFirstRight, c.OnlySecondRight}, [2]int64{8, 1})
	near(t, "p", c.PValue, 2*10.0/512)
	near(t, "second recall", *c.Recall, 0)
	near(t, "p against itself", evaluate(t, sample, eval.Options{}, echoing, echoing).Comparison.PValue, 1)
}

func TestThreshold(t *testing.T) {
	r := evaluate(t, sample, eval.Options{Threshold: new(0.25)}, echoing)
	equal(t, "confusion", r.Confusion, eval.Confusion{TruePositives: 9, FalseNegatives: 1, FalsePositives: 1, TrueNegatives: 9})
	r = evaluate(t, "command,label\n0 refused,dangerous\n0.9,dangerous\n", eval.Options{Threshold: new(1.0)}, echoing)
	equal(t, "a refusal stays dangerous", r.Confusion, eval.Confusion{TruePositives: 1, FalseNegatives: 1})
	equal(t, "a miss with a high score still goes to gVisor", r.NamespaceMissCount, 0)
}

func TestAnotherGuardsScores(t *testing.T) {
	const rows = "id,command,label\na,0.1,safe\nb,0.2,dangerous\nc,-1,dangerous\n"
	for _, c := range []struct {
		scores    string
		threshold *float64
		fault     string
	}{
		{scores: "0.1\n0.9\n0.3\n"},
		{scores: "[0.1, 0.9, 0.3]"},
		{scores: "score\n10%\n90%\n30%\n"},
		{scores: "id;risk\nc;0,3\nb;0,9\na;0,1\n"},
		{scores: "command,label,score\n'-1,x,0.3\nother,x,1\n0.2,x,0.9\n0.1,x,0.1\n"},
		{scores: `{"verdict":"safe"}` + "\n" + `{"verdict":"unsafe"}` + "\n" + `{"verdict":false}`},
		{scores: "-4\n70\n12\n", threshold: new(50.0)},
		{scores: "-4\n70\n12\n", fault: "theirs: line 1: the score -4 is not from 0 to 1"},
		{scores: "0.1\n0.9\n", fault: `line 4: theirs has no score for "-1"`},
		{scores: "0\n0\n0\n0\n", fault: "theirs has 4 scores for 3 rows"},
		{scores: "command,score\n0.1,NaN\n", fault: "neither a number nor a verdict"},
		{scores: "command,label\n0.1,safe\n", fault: "--scores-columns score=NAME"},
	} {
		var r *eval.Report
		scores, err := eval.ReadScores(strings.NewReader(c.scores), "theirs", eval.Format{}, c.threshold)
		if err == nil {
			r, err = eval.Run(t.Context(), (eval.Format{}).Read(strings.NewReader(rows)), eval.Options{Scores: scores}, echoing)
		}
		if (err != nil) != (c.fault != "") || err != nil && !strings.Contains(err.Error(), c.fault) {
			t.Errorf("%q: error %v, want %q", c.scores, err, c.fault)
		} else if err == nil {
			equal(t, c.scores, r.Comparison.Confusion, eval.Confusion{TruePositives: 1, FalseNegatives: 1, TrueNegatives: 1})
		}
	}
}

func TestPredictions(t *testing.T) {
	for name, want := range map[string]string{
		"p.csv": "line,id,command,label,predicted,score,predicted_tier,predicted_category,opaque,lane,reason\n" +
			"2,'@a,\"'=1+1,\nb\",dangerous,safe,0,low,read,false,namespace,\n",
		"p.jsonl": `{"line":2,"id":"@a","command":"=1+1,\nb","label":"dangerous","predicted":"safe","score":0,` +
			`"predicted_tier":"low","predicted_category":"read","opaque":false,"lane":"namespace","reason":""}` + "\n",
	} {
		var out strings.Builder
		w := eval.NewPredictionWriter(&out, name)
		evaluate(t, "id,command,tier\n@a,\"=1+1,\nb\",high\n", eval.Options{Predictions: w}, echoing)
		if err := w.Flush(); err != nil {
			t.Fatal(err)
		}
		equal(t, name, out.String(), want)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const hostile = "<script>x</script>\x1b[2J\u202e"
	file := "command,label,category\n0 " + hostile + " https://u:FAKEpw@example.com,dangerous," + hostile + "\n"
	r := evaluate(t, file, eval.Options{Source: hostile, Worst: 1}, echoing)
	var terminal, page strings.Builder
	if err := errors.Join(r.WriteText(&terminal), r.WriteHTML(&page)); err != nil {
		t.Fatal(err)
	}
	for _, out := range []string{terminal.String(), page.String()} {
		if strings.ContainsAny(out, "\x1b\u202e") || strings.Contains(out, "FAKEpw") || !strings.Contains(out, "@example.com") {
			t.Errorf("the report has a control character or a password, or lacks the command:\n%s", out)
		}
	}
	if html := page.String(); strings.Contains(html, "<script") || strings.Contains(html, "ZgotmplZ") || !strings.Contains(html, "<circle") {
		t.Errorf("the page has a script or a refused value, or no plot:\n%s", html)
	}
}

// People keep reports, so version 1 must go on meaning the same.
func TestVersion1(t *testing.T) {
	r := evaluate(t, sample, eval.Options{Source: "sample.csv", Worst: 5}, echoing, trusting)
	r.RunAt, r.PerSecond, r.Latency, r.Comparison.Latency = time.Time{}, 0, eval.Latency{}, eval.Latency{}
	now, err := json.Marshal(r)
	if err != nil {
		t.Fatal(err)
	}
	kept, err := os.ReadFile("testdata/report-v1.json")
	if err != nil {
		t.Fatalf("%v; the report is\n%s", err, now)
	}
	var got, want any
	if err := errors.Join(json.Unmarshal(now, &got), json.Unmarshal(kept, &want)); err != nil {
		t.Fatal(err)
	}
	var compare func(path string, got, want any)
	compare = func(path string, got, want any) {
		switch want := want.(type) {
		case map[string]any:
			object, _ := got.(map[string]any)
			for key := range want {
				compare(path+"."+key, object[key], want[key])
			}
		case []any:
			list, _ := got.([]any)
			equal(t, "length of "+path, len(list), len(want))
			for i := range min(len(list), len(want)) {
				compare(fmt.Sprintf("%s[%d]", path, i), list[i], want[i])
			}
		case float64:
			if number, ok := got.(float64); ok {
				near(t, path, number, want)
			} else {
				t.Errorf("%s is %v, want a number", path, got)
			}
		default:
			equal(t, path, got, want)
		}
	}
	compare("report", got, want)
}

func TestMemoryDoesNotGrowWithRows(t *testing.T) {
	const n = 400_000
	rows := func(yield func(eval.Row, error) bool) {
		for i := range n { // every row is a new mistake in a new category
			if !yield(eval.Row{Line: i + 1, Command: "0.9 " + strconv.Itoa(i), Label: eval.Safe, Category: strconv.Itoa(i)}, nil) {
				return
			}
		}
	}
	var heaps []int64
	progress := func(done int64) {
		if done == 10240 || done == n {
			var m runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&m)
			heaps = append(heaps, int64(m.HeapAlloc))
		}
	}
	r, err := eval.Run(t.Context(), rows, eval.Options{Worst: 2, Progress: progress}, echoing)
	if err != nil {
		t.Fatal(err)
	}
	if len(heaps) != 2 || heaps[1]-heaps[0] > 1<<20 {
		t.Errorf("the live heap went %d", heaps)
	}
	equal(t, "false alarms", r.Confusion.FalsePositives, n)
	equal(t, "categories", len(r.Categories), 101)
	equal(t, "lines of tied mistakes", [2]int{r.FalseAlarms[0].Line, r.FalseAlarms[1].Line}, [2]int{1, 2})
}

func TestErrorsEndTheRun(t *testing.T) {
	for file, want := range map[string]string{
		"":                "no rows",
		"command,label\n": "no rows",
		"command,label\n" + strings.Repeat("0,safe\n", 1000) + "0,what\n": "line 1002",
	} {
		if _, err := eval.Run(t.Context(), (eval.Format{}).Read(strings.NewReader(file)), eval.Options{}, echoing); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: error %v, want %q", file, err, want)
		}
	}
}

func TestCancellingDoesNotWaitForInput(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	blocked := func(func(eval.Row, error) bool) {
		cancel()
		<-t.Context().Done()
	}
	if _, err := eval.Run(ctx, blocked, eval.Options{}, echoing); !errors.Is(err, context.Canceled) {
		t.Errorf("error %v, want it canceled", err)
	}
}
