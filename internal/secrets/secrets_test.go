package secrets

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

// The made-up tokens are joined at run time, so that no scanner finds one in this file.
var (
	body    = strings.Repeat("Fake1Tok2", 8)
	pem     = "-----BEGIN RSA PRIVATE " + "KEY-----\n" + body[:64] + "\n" + body[:64] + "\nQQ==\n-----END RSA PRIVATE KEY-----\n"
	samples = map[string]string{
		"aws_access_key": "AKIA" + "FAKEFAKE12345678",
		"github_token":   "ghp_" + body[:36],
		"gitlab_token":   "glpat-" + body[:20],
		"slack_token":    "xoxb-" + body[:30],
		"stripe_key":     "sk_live_" + body[:24],
		"anthropic_key":  "sk-ant-" + body,
		"openai_key":     "sk-" + body[:48],
		"google_api_key": "AIza" + body[:35],
		"npm_token":      "npm_" + body[:36],
		"jwt":            "eyJ" + body[:20] + ".eyJ" + body[:30] + "." + body[:43],
		"private_key":    pem,
		"url_password":   "postgres://app:" + body[:12] + "@db.invalid/x",
	}
)

func TestKnownShapes(t *testing.T) {
	for kind, sample := range samples {
		for _, text := range []string{sample, "x = '" + sample + "'\r\n", "\x1b[31m" + sample, strings.ReplaceAll("a\n"+sample, "\n", `\n`)} {
			if got := Kinds([]byte(text)); !slices.Equal(got, []string{kind}) {
				t.Errorf("Kinds(%q) = %v, want %s", text, got, kind)
			}
			if got := Redact(text); strings.Contains(strings.ToLower(got), "fake") || strings.Contains(got, "QQ==") {
				t.Errorf("Redact(%q) = %q", text, got)
			}
		}
	}
}

func TestOrdinaryTextIsNoFinding(t *testing.T) {
	for _, text := range []string{
		"task-" + body, "ghp_" + strings.Repeat("x", 36), "npm_config_registry", "ASIAN MARKETS", "password=hunter2",
		`if s == "-----BEGIN PRIVATE KEY-----" {`, "https://user:password@host/", "https://u:${TOKEN}@host", "http://host:8080/a@b",
		"postgres://postgres:postgres@db", "sha512-" + body, "ssh://git@host:22/x", "eyJ" + body,
	} {
		if got := Kinds([]byte(text)); got != nil {
			t.Errorf("Kinds(%q) = %v", text, got)
		}
	}
}

func TestRedact(t *testing.T) {
	// Each case marks what must go with « and ».
	for _, marked := range []string{
		"true --api-key «sk_test_FAKE0000» https://u:«FAKEpw»@example.invalid",
		"export GITHUB_TOKEN=«abc»; DB_PASS='«a b»' STRIPE_KEY=\"«c\\\"d»\" make",
		`curl -H "Authorization: Bearer «abc.def»" -H 'X-Api-Key: «k»' -u me:«pw» 'https://h/?access_token=«t»&page=2'`,
		`curl -H 'Cookie: «a=1; b=2»' x`,
		`{"password": "«p w»", "user": "me", "clientSecret":"«s»"}`,
		`-d "{\"password\":\"«pw»\"}"`,
		"aws_secret_access_key = «abc/def+g»\nregion = x",
		"mysql -u root -p«pw» db; mkdir -p dir; sshpass -p «pw» true",
		"redis://:«p@ss»@host",
		"tool --password=«pw» --token-file path --max-tokens 5 --no-password next --token --verbose",
		"TOKEN=$(cat file) PASSWORD=\"$PW\" SECRET= command; TOKEN=\"«a»$(command)\"",
		`echo "token:"; make clean; echo "done"`,
		"docker run -u 1000:1000 -p 80:80 image; PWD=/x; cat: /etc/passwd: denied\n--- PASS: TestX",
	} {
		plain := strings.NewReplacer("«", "", "»", "").Replace(marked)
		want := marked
		for strings.Contains(want, "«") {
			want = want[:strings.Index(want, "«")] + Placeholder + want[strings.Index(want, "»")+len("»"):]
		}
		if got := Redact(plain); got != want {
			t.Errorf("Redact(%q)\n got %q\nwant %q", plain, got, want)
		}
		if again := Redact(want); again != want {
			t.Errorf("redacting twice changed %q to %q", want, again)
		}
	}
}

func TestRedactArgs(t *testing.T) {
	args := []string{"/bin/mysql", "-ppw", "--api-key", "a b", "--token=a b", "-u", "me:pw", "https://u:pw@h", "--secret", "-v", "plain"}
	given := slices.Clone(args)
	want := strings.ReplaceAll("/bin/mysql|-p#|--api-key|#|--token=#|-u|me:#|https://u:#@h|--secret|-v|plain", "#", Placeholder)
	if got := strings.Join(RedactArgs(args), "|"); got != want || !slices.Equal(args, given) {
		t.Errorf("got %s, want %s; the arguments are now %q", got, want, args)
	}
}

func TestMaskPagesLikeTheWhole(t *testing.T) {
	log := []byte(strings.Repeat(strings.Repeat("line\n", 500)+pem+"token="+body+"\n", 8))
	whole := Mask(bytes.Clone(log))
	if len(whole) != len(log) || bytes.Contains(whole, []byte("Fake")) || bytes.Count(whole, []byte("\n")) != bytes.Count(log, []byte("\n")) {
		t.Fatal("Mask left a secret or moved a line")
	}
	for start := 0; start < len(log); start += 97 {
		end, from := min(len(log), start+97), max(0, start-Context)
		page := Mask(bytes.Clone(log[from:min(len(log), end+Context)]))[start-from : end-from]
		if !bytes.Equal(page, whole[start:end]) {
			t.Fatalf("page at %d is %q, want %q", start, page, whole[start:end])
		}
	}
}

func TestScannerAcrossItsBuffer(t *testing.T) {
	var s Scanner
	for kind, sample := range samples {
		for _, edge := range []int{bufferSize - lookahead, bufferSize} {
			for back := 0; back < 40; back += 3 {
				s = Scanner{buffer: s.buffer[:0]}
				stream := []byte(strings.Repeat(" ", edge-back) + sample + strings.Repeat(" ", bufferSize))
				for piece := range slices.Chunk(stream, 1000+back) {
					_, _ = s.Write(piece)
				}
				if got := s.Kinds(); !slices.Equal(got, []string{kind}) || len(s.buffer) > bufferSize {
					t.Fatalf("%s at %d: got %v with %d bytes held", kind, edge-back, got, len(s.buffer))
				}
			}
		}
	}
}

func FuzzMask(f *testing.F) {
	for _, sample := range samples {
		f.Add("-u a:b --token 'x' Cookie: a=1; b=\"" + sample)
	}
	f.Fuzz(func(t *testing.T, text string) {
		changed := Redact(text) != text
		if len(Kinds([]byte(text))) > 0 && !changed {
			t.Errorf("a finding in %q is not redacted", text)
		}
		if len(Mask([]byte(text))) != len(text) || len(RedactArgs(strings.Fields(text))) != len(strings.Fields(text)) {
			t.Errorf("the length of %q changed", text)
		}
	})
}

func BenchmarkScanner(b *testing.B) {
	chunk := []byte(strings.Repeat("2026/01/02 ok github.com/example/pkg 0.12s GET https://example.invalid/tasks?id=123456\n", 400))
	var s Scanner
	b.SetBytes(int64(len(chunk)))
	for b.Loop() {
		_, _ = s.Write(chunk)
	}
}
