package fspath

import "testing"

func TestWithin(t *testing.T) {
	for want, pairs := range map[bool][][2]string{
		true:  {{"/a", "/a"}, {"/a/b", "/a"}, {"/a/b", "/a/"}, {"/a", "/"}, {"/", "/"}, {"a/b", "a"}, {"a", "."}, {".", "."}},
		false: {{"/ab", "/a"}, {"/a", "/a/b"}, {"/", "/a"}, {"/a", ""}, {"", ""}, {"", "/a"}, {"/a", "."}, {"a", "/"}, {".a", "a"}},
	} {
		for _, pair := range pairs {
			if Within(pair[0], pair[1]) != want {
				t.Errorf("%q within %q should be %v", pair[0], pair[1], want)
			}
		}
	}
}
