package reftable

import (
	"fmt"
	"maps"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestReadsWhatGitLists(t *testing.T) {
	for _, hash := range []string{"sha1", "sha256"} {
		stack, err := Read("testdata/"+hash, os.ReadFile)
		want, errWant := os.ReadFile("testdata/" + hash + ".txt")
		if err != nil || errWant != nil || stack.Refs["HEAD"].Target != "refs/heads/main" {
			t.Fatal(stack.Refs["HEAD"], err, errWant)
		}
		var got strings.Builder
		for _, name := range slices.Sorted(maps.Keys(stack.Refs))[1:] {
			_, _ = fmt.Fprintf(&got, "%s %x\n", name, stack.Refs[name].ID)
		}
		for _, e := range stack.Log("HEAD") {
			_, _ = fmt.Fprintf(&got, "%x %s\n", e.To, e.Message)
		}
		if got.String() != string(want) {
			t.Errorf("%s: got\n%s", hash, got.String())
		}
	}
}

// Damage that git's search would stumble on must not read as the same references.
func TestDamageToRecordsOrTheirIndexShows(t *testing.T) {
	whole, err := Read("testdata/sha1", os.ReadFile)
	list, _ := os.ReadFile("testdata/sha1/" + List)
	if err != nil {
		t.Fatal(err)
	}
	oldest := strings.Fields(string(list))[0]
	data, _ := os.ReadFile("testdata/sha1/" + oldest)
	unnoticed := func(at int) bool {
		stack, err := Read("testdata/sha1", func(file string) ([]byte, error) {
			content, err := os.ReadFile(file)
			if path.Base(file) == oldest {
				content[at] ^= 0x11
			}
			return content, err
		})
		return err == nil && reflect.DeepEqual(stack.Refs, whole.Refs)
	}
	indexBlocks := 0
	for at := 0; at < len(data); at += 256 {
		start := max(at, 24)
		if data[start] != 'r' && data[start] != 'i' {
			break
		}
		end := at + uint24(data[start+1:])
		if unnoticed(start+1) || unnoticed(end-3) {
			t.Errorf("the block at %d: a wrong length or restart point passed", at)
		}
		for i := start + 4; data[start] == 'i' && i < end; i++ {
			if unnoticed(i) && (data[i]^0x11)>>3 != data[i]>>3 {
				t.Errorf("the index at %d: a wrong byte passed", i)
			}
		}
		if data[start] == 'i' {
			indexBlocks++
		}
	}
	if indexBlocks < 5 {
		t.Errorf("the table has %d blocks of index", indexBlocks)
	}
}
