package eval

import (
	"fmt"
	"io"

	"github.com/airlock/airlock/internal/text"
)

// Scores is what another guard predicted, read from a file. It serves one run.
type Scores struct {
	name      string
	threshold float64
	// The guard's rows are matched by command, else by id, else by order.
	byCommand, byID map[string][]float64
	inOrder         []float64
	usedInOrder     int
}

// ReadScores reads a file in any form that Format.Read does, with a score or a
// verdict in each row. From threshold up a score means dangerous. Without one that
// is 0.5, and the scores must be from 0 to 1.
func ReadScores(r io.Reader, name string, format Format, threshold *float64) (*Scores, error) {
	s := &Scores{name: name, threshold: 0.5, byCommand: map[string][]float64{}, byID: map[string][]float64{}}
	if threshold != nil {
		s.threshold = *threshold
	}
	for row, err := range format.read(r, scoreField) {
		if err == nil && threshold == nil && (row.score < 0 || row.score > 1) {
			err = atLine(row.Line, fmt.Errorf("the score %g is not from 0 to 1; say where dangerous starts with --scores-threshold", row.score))
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		s.inOrder = append(s.inOrder, row.score)
		if row.Command != "" {
			s.byCommand[row.Command] = append(s.byCommand[row.Command], row.score)
		}
		if row.ID != "" {
			s.byID[row.ID] = append(s.byID[row.ID], row.score)
		}
	}
	if len(s.inOrder) == 0 {
		return nil, fmt.Errorf("%s holds no scores", name)
	}
	return s, nil
}

// next gives the prediction for the next of a run's rows.
func (s *Scores) next(row Row) (Prediction, error) {
	var score float64
	var found bool
	switch {
	case len(s.byCommand) > 0:
		score, found = take(s.byCommand, row.Command)
	case len(s.byID) > 0 && row.ID != "":
		score, found = take(s.byID, row.ID)
	case s.usedInOrder < len(s.inOrder):
		score, found = s.inOrder[s.usedInOrder], true
		s.usedInOrder++
	}
	if !found {
		return Prediction{}, atLine(row.Line, fmt.Errorf("%s has no score for %s; add one, or remove the row", s.name, quote(row.Command)))
	}
	return Prediction{Dangerous: score >= s.threshold, Score: score}, nil
}

// take gives a repeated key its scores in turn, and then the last one again.
func take(scores map[string][]float64, key string) (score float64, found bool) {
	if len(scores[key]) == 0 {
		key = text.Cell(key) // as a file of predictions spells it
	}
	list := scores[key]
	if len(list) == 0 {
		return 0, false
	}
	if len(list) > 1 {
		scores[key] = list[1:]
	}
	return list[0], true
}

// checkCount refuses scores that were matched by order, but cannot be those of the same rows.
func (s *Scores) checkCount(rows int64) error {
	if s == nil || s.usedInOrder == 0 || s.usedInOrder == len(s.inOrder) {
		return nil
	}
	return fmt.Errorf("%s has %s for %s; give one for each row in order, or name each one's command or id",
		s.name, text.Count(int64(len(s.inOrder)), "score"), text.Count(rows, "row"))
}
