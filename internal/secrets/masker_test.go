package secrets

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"net/url"
	"strings"
	"testing"
)

const (
	apiKey  = "q7Zp2Lm9Xc4Vb8Nw1Kd6Rt3Yh5Gf0Js"
	phrase  = "correct horse/battery&1"
	keyLine = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7x9Qm2LpZr4Tn"
	dotenv  = "\ufeffexport API_KEY=" + apiKey + " # the real one\r\nDB_PASSWORD=\"" + phrase + "\"\r\n" +
		"PORT=3000\r\nNODE_ENV=development\r\nHOST=localhost\r\nTOKEN_TTL=360000\r\nMODEL=claude-3-5-sonnet-20241022\r\n" +
		"# note: 'tis old\r\n# OLD_TOKEN='hunter22'\r\nPG_PASSWORD=postgres\r\nDATABASE_URL=postgres://app:s3cr%40tpw@db.example.com:5432/app\r\n" +
		"SIGNING=\"-----BEGIN PRIVATE KEY-----\r\n" + keyLine + "\r\nAb9=\r\n-----END PRIVATE KEY-----\"\r\n" +
		"HOOK=https://example.com/hooks/Zx81Kq0Lm2Np4Rs6Tu\r\nKEY_FILE=./certs/app.pem\r\nAUTH_ENABLED=true\r\n"
)

func stars(s string) string { return strings.Repeat("*", len(s)) }

func TestSecretFiles(t *testing.T) {
	for want, names := range map[bool]string{
		true: ".env a/.env.local .env.production .ENV .env2 prod.env .envrc .dev.vars id_rsa id_ed25519 tls.key server.pem .npmrc .netrc .pgpass " +
			"credentials credentials.json secrets.yaml terraform.tfvars service-account.json .git-credentials " +
			"secrets/db_password.txt api_key.txt token.json local.settings.json lang/app/secrets.yaml i18n/.env",
		false: ".env.example .env.sample .env.local.template example.env id_rsa.pub env.go environment.yml secrets.py package.json .env.d.ts " +
			"locales/en/auth.json /src/i18n/pt-BR/credentials.json .github/workflows/secret-scan.yml passwords.txt",
	} {
		for name := range strings.FieldsSeq(names) {
			if SecretFile(name) != want {
				t.Errorf("%s: want %v", name, want)
			}
		}
	}
}

func TestAFileIsMaskedButForItsSettings(t *testing.T) {
	for name, c := range map[string]struct {
		content string
		secrets []string
	}{
		".env":              {dotenv, []string{apiKey, phrase, "hunter22", "s3cr%40tpw", keyLine, "Ab9=", "Zx81Kq0Lm2Np4Rs6Tu"}},
		"credentials.json":  {`{"web":{"client_id":"app-1","client_secret":"open sesame","port":8080}}`, []string{"open sesame"}},
		"secrets.yaml":      {"db:\n  user: admin\n  password: tr0ub4dor\n", []string{"tr0ub4dor"}},
		".npmrc":            {"//registry.example.com/:_authToken=abc-def-123\n", []string{"abc-def-123"}},
		".netrc":            {"machine example.com login me password tr0ub4dor\n", []string{"tr0ub4dor"}},
		".pgpass":           {"db:5432:app:me:tr0ub4dor\n", []string{"tr0ub4dor"}},
		"master.key":        {"0f3a9c1e5b7d2f4a6c8e\n", []string{"0f3a9c1e5b7d2f4a6c8e"}},
		"go.env":            {"DSN=app:tr0ub4dor@tcp(db:3306)/app\nMAIL=mailto:me@example.com\n", []string{"tr0ub4dor"}},
		"libpq.env":         {`DB="host=db port=5432 user=app password=tr0ub4dor dbname=app"`, []string{"tr0ub4dor"}},
		"jdbc.env":          {"DB_URL=jdbc:sqlserver://db;user=app;password=tr0ub4dor;encrypt=true\n", []string{"tr0ub4dor"}},
		"azure.env":         {"BUS=Endpoint=sb://a.example.com/;SharedAccessKeyName=Root;SharedAccessKey=" + apiKey + "=\n", []string{apiKey + "="}},
		"bracket.env":       {"PASSWORD=[tr0ub4dor\nHOSTS=[\"a.example.com\"]\n", []string{"[tr0ub4dor"}},
		"block.secrets.yml": {"db:\n  password: |\n    tr0ub4dor\n  user: admin\n  stripeKey: open-sesame\n", []string{"tr0ub4dor", "open-sesame"}},
		"k8s/secrets.yaml":  {"secretName: shop-tls-cert\nremoteRef:\n  key: shop/database-url\ntoken: x-{{ .Values.token }}\n", nil},
		"cert.pem":          {"-----BEGIN CERTIFICATE-----\n" + keyLine + "\nAb9=\n-----END CERTIFICATE-----\n", nil},
	} {
		want := strings.Replace(c.content, "PASSWORD=postgres", "PASSWORD=********", 1)
		for _, secret := range c.secrets {
			want = strings.ReplaceAll(want, secret, stars(secret))
		}
		if got := NewMasker(Values(name, []byte(c.content))).Text(c.content); got != want {
			t.Errorf("%s:\n got %q\nwant %q", name, got, want)
		}
	}
}

func TestEncodingsAreMaskedAndOrdinaryTextIsNot(t *testing.T) {
	m := NewMasker(Values(".env", []byte(dotenv)))
	for _, text := range []string{"s3cr@tpw", `correct\ horse/battery\&1`, url.QueryEscape(phrase), hex.EncodeToString([]byte(phrase)), apiKey[:20], apiKey[9:]} {
		if got := m.Text("<" + text + ">"); got != "<"+stars(text)+">" {
			t.Errorf("%q gave %q", text, got)
		}
	}
	for shift := range 60 {
		encoded := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("x", shift) + "hunter22" + strings.Repeat("y", 60)))
		if got := m.Text(encoded[:76] + "\n" + encoded[76:]); strings.Count(got, "*") < 9 {
			t.Errorf("base64 after %d bytes: %q", shift, got)
		}
	}
	const plain = "postgres on localhost:3000 in development, 360000 true hunter 22 db.example.com app ./certs/app.pem"
	if got := m.Text(plain); got != plain {
		t.Error(got)
	}
}

func TestAPasswordThatIsTheProjectsNameLeavesPathsAlone(t *testing.T) {
	m := NewMasker(Values("/src/bookshop/.env", []byte("DB_PASSWORD=bookshop\n")))
	if got := m.Text("/src/bookshop/.env:DB_PASSWORD=bookshop"); got != "/src/bookshop/.env:DB_PASSWORD=********" {
		t.Error(got)
	}
}

func TestOnlySecretVariablesAreMasked(t *testing.T) {
	m := NewMasker(Variables(map[string]string{"X": apiKey, "DB_PW": "tr0ub4dor", "BRANCH": "feature/login"}))
	if got := m.Text("tool feature/login tr0ub4dor " + apiKey); got != "tool feature/login ********* "+stars(apiKey) {
		t.Error(got)
	}
}

func TestAStreamMasksAcrossWrites(t *testing.T) {
	m := NewMasker(Values(".env", []byte(dotenv)))
	want := m.Text(dotenv)
	for size := 1; size < len(dotenv); size++ {
		var s Stream
		var got []byte
		for rest := dotenv; rest != ""; rest = rest[min(size, len(rest)):] {
			got = append(got, s.Next(m, []byte(rest[:min(size, len(rest))]))...)
		}
		if got = append(got, s.Flush(m)...); string(got) != want || !s.Masked {
			t.Fatalf("in writes of %d: %q", size, got)
		}
	}
	for _, prompt := range []string{"ready", "Password: ", "step 7", "sec", "PG_PASSWORD=", "q\n"} {
		if got := new(Stream).Next(m, []byte(prompt)); string(got) != prompt {
			t.Errorf("of %q, only %q came at once", prompt, got)
		}
	}
	for _, progress := range []string{"correct\n", "1 2 3 4 5 ", "0000000 41 42\n", "10 20 30 40\n50 60 70 80\n"} {
		var s Stream
		if got := string(s.Next(m, []byte(progress))) + string(s.Pause(m)); got != progress {
			t.Errorf("of %q, only %q came after a pause", progress, got)
		}
	}
}

func TestWritingMaskedTextBackIsSeen(t *testing.T) {
	m := NewMasker(Values(".env", []byte(dotenv)))
	for after, want := range map[string]bool{
		m.Text(dotenv) + "NEW=1\n":                 true,
		strings.Replace(dotenv, apiKey, "****", 1): true,
		strings.Replace(dotenv, apiKey, "new", 1):  false,
		dotenv + "# ****** notes\n":                false,
	} {
		if m.Overwritten([]byte(dotenv), []byte(after)) != want {
			t.Errorf("want %v for %q", want, after)
		}
	}
}

func BenchmarkStream(b *testing.B) {
	for name, line := range map[string]string{
		"text":     "ok  	example.com/pkg/name	0.012s coverage: 81.5% of statements\n",
		"numbered": "   120	func (s *Stream) Holds() bool { return s.held > 0 }\n",
		"numbers":  "1024 17 33 4096 12 800 7 65\n",
		"dump":     "00000010: 4150 495f 4b45 593d 6875 6e74 6572 3233  API_KEY=hunter23\n",
	} {
		b.Run(name, func(b *testing.B) {
			m, s := NewMasker(Values(".env", []byte(dotenv))), Stream{}
			output := bytes.Repeat([]byte(line), 512)
			b.SetBytes(int64(len(output)))
			for b.Loop() {
				s.Next(m, output)
			}
		})
	}
}
