package secrets

import "testing"

func TestAValueIsMaskedThroughColours(t *testing.T) {
	const red, plain = "\x1b[01;31m\x1b[K", "\x1b[m"
	m := NewMasker(Values(".env", []byte(dotenv)))
	for _, value := range []string{apiKey, phrase} {
		text := plain + value[:2] + red + value[2:12] + plain + value[12:] + plain + "\r\n"
		want := plain + "**" + red + stars(value[2:12]) + plain + stars(value[12:]) + plain + "\r\n"
		for cut := range len(text) {
			var s Stream
			if got := string(s.Next(m, []byte(text[:cut]))) + string(s.Next(m, []byte(text[cut:]))) + string(s.Flush(m)); got != want {
				t.Errorf("cut at %d: %q", cut, got)
			}
		}
	}
}

func TestAPauseShowsLittleOfAValue(t *testing.T) {
	m := NewMasker(Values(".env", []byte(dotenv)))
	var s Stream
	var got string
	for i := range len(apiKey) {
		if got += string(s.Next(m, []byte{apiKey[i]})) + string(s.Settle(m)); i < 3 && got != apiKey[:i+1] {
			t.Errorf("after %d keys: %q", i+1, got)
		}
	}
	if got != apiKey[:3]+stars(apiKey[3:]) {
		t.Errorf("%q", got)
	}
}
