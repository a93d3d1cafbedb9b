// Package tier orders the tiers, which are also the severities of findings.
package tier

import (
	"slices"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Tier is how much harm is at stake. Tiers compare with < and max.
type Tier uint8

// The tiers. None is below them all, and stands for any word that is no tier.
const (
	None Tier = iota
	Low
	Medium
	High
	Critical
)

var words = []string{"", pb.TierLow, pb.TierMedium, pb.TierHigh, pb.TierCritical}

// Of returns the tier that a word of the wire or of a policy names.
func Of(word string) Tier { return Tier(max(slices.Index(words, word), 0)) }

func (t Tier) String() string { return words[t] }
