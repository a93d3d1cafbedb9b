package memo

import "testing"

func TestAFullMapStartsAgain(t *testing.T) {
	var m Map[string, int]
	m.Put("a", 1, 2)
	m.Put("b", 2, 2)
	if m.Get("a") != 1 || m.Get("b") != 2 || m.Get("c") != 0 {
		t.Errorf("within its bound it has %v", m.values)
	}
	m.Put("c", 3, 2)
	if m.Get("c") != 3 || len(m.values) != 1 {
		t.Errorf("past its bound it has %v", m.values)
	}
}
