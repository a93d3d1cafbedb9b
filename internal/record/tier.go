// Package record holds what the roles store and send each other.
package record

import (
	"slices"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// TierRank orders tiers from 0 (low) to 3 (critical). Any other word is -1.
func TierRank(tier string) int {
	return slices.Index([]string{pb.TierLow, pb.TierMedium, pb.TierHigh, pb.TierCritical}, tier)
}

// MaxTier returns the highest of the tiers, and at least low.
func MaxTier(tiers ...string) string {
	highest := pb.TierLow
	for _, tier := range tiers {
		if TierRank(tier) > TierRank(highest) {
			highest = tier
		}
	}
	return highest
}
