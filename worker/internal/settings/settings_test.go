package settings

import "testing"

func TestClean(t *testing.T) {
	for _, c := range [][3]string{
		{
			".npmrc", "registry=https://me:pw@auth.example:8443/npm/\n//auth.example/:_authToken=abc\n_auth=abc\n; _auth=old\n@keystone:registry=https://k.example\n" +
				"https-proxy=http://p:3128\ncache=/c\nsave-exact=true\n@f:registry=https://f.example/a8F3kQ9zX2mL7pR4tV6w/\n",
			"registry=https://auth.example:8443/npm/\n@keystone:registry=https://k.example\nsave-exact=true\n@f:registry=https://f.example/withheld/\n",
		},
		{
			"pip.conf", "[global]\nextra-index-url =\n  https://a:b@one.example/simple\n  https://two.example\ncert = /c.pem\ntimeout = 9\n",
			"[global]\nextra-index-url =\n  https://one.example/simple\n  https://two.example\ntimeout = 9\n",
		},
		{"env", "GOPROXY=https://a:b@go.example,direct\nGOAUTH=cmd x\nGOPATH=/p\nGONOPROXY=x.example\n", "GOPROXY=https://go.example,direct\nGONOPROXY=x.example\n"},
		{
			"config.toml", "[registries.r]\ntoken = \"\"\"\nabc\n\"\"\"\nindex = \"sparse+https://r.example/\"\nx = { url = \"u\", password = \"p\" }\n[alias]\nb = \"build\"\n",
			"[registries.r]\nindex = \"sparse+https://r.example/\"\n[alias]\nb = \"build\"\n",
		},
		{".yarnrc.yml", "npmAuthToken: >-\n  abc\nnpmScopes:\n  s:\n    npmAuthIdent: a:b\n    npmPublishAccess: public\n", "npmScopes:\n  s:\n    npmPublishAccess: public\n"},
		{".yarnrc", "\"//r.example/:_authToken\" \"abc\"\nregistry \"https://r.example\"\n", "registry \"https://r.example\"\n"},
		{"pip.conf", "[global]\ncert = /c.pem\n", "[global]\n"},
		{".npmrc", "save-exact=true\n", "save-exact=true\n"},
		{"gradle.properties", "org.gradle.parallel=true\nnexus=hunter2\n", "org.gradle.parallel=true\n"},
		{
			"settings.xml", "<settings><!-- pw --><servers><server><id>a</id></server></servers><mirror><url>https://a:b@m.example/</url></mirror>" +
				"<properties><gpg.passphrase><![CDATA[<x>]]></gpg.passphrase></properties></settings>",
			"<settings><mirror><url>https://m.example/</url></mirror><properties></properties></settings>",
		},
	} {
		if got := Clean(c[0], c[1]); got != c[2] {
			t.Errorf("%s:\n%s\nwant\n%s", c[0], got, c[2])
		}
	}
}

func TestHasCredential(t *testing.T) {
	for text, want := range map[string]bool{
		"export CHROMIUM_FLAGS=\"$CHROMIUM_FLAGS --x\"\n": false, "# password = example\nport = 1\n": false, "<!--\n<password>x</password>\n--><a/>": false,
		"db:\n  password: hunter2\n": true, "requirepass hunter2\n": true, "bindpw x\n": true, "<password>x</password>": true,
		"url = postgres://app:hunter2@db/app\n": true, "\x00binary": true, "a8F3kQ9zX2mL7pR4tV6w\n": true, "letter\n": false, "": false,
	} {
		if HasCredential("/etc/app/conf", text) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}

func TestCredentialsAreKnownByTheirPlace(t *testing.T) {
	for name, want := range map[string]bool{
		"/etc/secrets/db": true, "/etc/app-secrets/..data/db": true, "/etc/nginx/.htpasswd": true, "/etc/ceph/admin.keyring": true, "/etc/papersize": false,
	} {
		if HasCredential(name, "word\n") != want {
			t.Errorf("%s: want %v", name, want)
		}
	}
}
