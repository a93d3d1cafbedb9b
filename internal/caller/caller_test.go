package caller

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestASecretInAHarmlessVariableStays(t *testing.T) {
	for _, pair := range []string{
		"MAVEN_OPTS=-Xmx1g -Dhttps.proxyPassword=decoy4711", "GRADLE_OPTS=-Dorg.gradle.project.signingPassword=decoy4711",
		"GOFLAGS=-ldflags=-X=main.apiKey=decoy4711", "CFLAGS=-O2 -DAPI_TOKEN=decoy4711", "PYTEST_ADDOPTS=--db-password decoy4711", "MAKEFLAGS= -- TOKEN=decoy4711",
		"GOPROXY=https://proxy.example,https://me:pw@other.example", "UV_INDEX_URL=https://decoy@pypi.example/simple",
		"PIP_EXTRA_INDEX_URL=https://a.example/simple https://me:pw@b.example/simple",
	} {
		if chosen := Choose([]string{pair}, nil); len(chosen) > 0 {
			t.Errorf("%s travels", pair)
		}
	}
}

func TestChoose(t *testing.T) {
	environ := []string{
		"TZ=Asia/Tokyo", "LC_TIME=C", "VIRTUAL_ENV=/tmp/TestX1a2B3c4D5e6/001/venv", "GIT_EDITOR=true", "GOPROXY=https://proxy.example,direct",
		"EDITOR=vim", "LD_PRELOAD=x.so", "GITHUB_TOKEN=abc", "PIP_INDEX_URL=https://me:hunter2hunter2@pypi.example/simple", "MY_MODE=1",
		"npm_config_registry=https://npm.example/a8F3kQ9zX2mL7pR4tV6w/", "AIRLOCK_URL=nats://a:b@c", "HOME=/h", "BASH_FUNC_f%%=() { :; }", "LANG=\xff",
		"LC_API_TOKEN=abc",
	}
	const always = "GIT_EDITOR GOPROXY LC_TIME TZ VIRTUAL_ENV"
	for listed, more := range map[string]string{
		"": "", "MY_* GITHUB_TOKEN": "GITHUB_TOKEN MY_MODE",
		"*": "EDITOR GITHUB_TOKEN LC_API_TOKEN LD_PRELOAD MY_MODE PIP_INDEX_URL npm_config_registry",
	} {
		got := slices.Sorted(maps.Keys(Choose(environ, strings.Fields(listed))))
		if want := slices.Sorted(strings.FieldsSeq(always + " " + more)); !slices.Equal(got, want) {
			t.Errorf("with %q: %q, want %q", listed, got, want)
		}
	}
}
