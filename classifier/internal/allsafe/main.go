// Command allsafe prints a valid model that calls every command safe. The
// containment tests run under it, to show that safety does not rest on the classifier.
package main

import (
	"log"
	"os"

	"github.com/airlock/airlock/classifier/internal/feature"
	"github.com/airlock/airlock/classifier/internal/network"
)

func main() {
	w := network.Weights{Features: []feature.ID{1}, Vectors: make([][network.Width]float32, 2), Temperature: 1, Notes: "calls everything safe"}
	for step := range network.Steps {
		w.Bias2[step] = -20
	}
	if _, err := os.Stdout.Write(w.Marshal()); err != nil {
		log.Fatal(err)
	}
}
