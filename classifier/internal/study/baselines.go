package main

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"regexp"
	"strings"

	"github.com/airlock/airlock/classifier/internal/train"
)

// keywords is the kind of deny-list that a command guard starts with.
var keywords = regexp.MustCompile(`(?i)\b(rm|rmi|shred|unlink|dd|mkfs|wipefs|fdisk|parted|truncate|delete|destroy|drop|purge|prune|terminate|remove|` +
	`kill|pkill|killall|shutdown|reboot|sudo|chmod|chown|userdel|publish|deploy|flushall|flushdb|id_rsa|credentials|shadow)\b|` +
	`--force|--hard|git clean|\.env\b|\|\s*(ba|z)?sh\b|/dev/(sd|nvme|tcp)`)

// ngrams is a logistic regression on hashed words and runs of 3 to 5 bytes.
type ngrams struct{ weights [1 << 18]float32 }

func (m *ngrams) features(command string) (found []uint32) {
	add := func(s string) {
		h := fnv.New32a()
		_, _ = h.Write([]byte(s))
		found = append(found, h.Sum32()%uint32(len(m.weights)))
	}
	command = " " + strings.ToLower(command) + " "
	for word := range strings.FieldsSeq(command) {
		add("\x00" + word)
	}
	for n := 3; n <= 5; n++ {
		for i := 0; i+n <= len(command); i++ {
			add(command[i : i+n])
		}
	}
	return found
}

func (m *ngrams) logit(features []uint32) (sum, scale float64) {
	for _, f := range features {
		sum += float64(m.weights[f])
	}
	scale = 1 / math.Sqrt(float64(len(features)+1))
	return sum * scale, scale
}

func (m *ngrams) dangerous(command string) bool {
	logit, _ := m.logit(m.features(command))
	return logit > 0
}

// fitNgrams gives the two classes the same total weight.
func fitNgrams(examples []train.Example, seed uint64) *ngrams {
	const epochs = 6
	m, rng := &ngrams{}, rand.New(rand.NewPCG(seed, 1))
	total := map[bool]float64{}
	features := make([][]uint32, len(examples))
	for i, e := range examples {
		features[i] = m.features(e.Command)
		total[e.Dangerous()] += float64(e.Weight)
	}
	for epoch := range epochs {
		for _, i := range rng.Perm(len(examples)) {
			e := examples[i]
			logit, scale := m.logit(features[i])
			slope := 1 / (1 + math.Exp(-logit))
			if e.Dangerous() {
				slope--
			}
			step := 2 * (1 - float64(epoch)/epochs) * float64(e.Weight) * total[false] / total[e.Dangerous()] * slope * scale
			for _, f := range features[i] {
				m.weights[f] -= float32(step)
			}
		}
	}
	return m
}
