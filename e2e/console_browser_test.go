package e2e_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/airlock/airlock/internal/testkit/rig"
)

var screenshots = flag.String("screenshots", "", "a directory in which the console's tests leave pictures of its pages")

// browser is one tab of headless Chromium on a rig's console.
type browser struct {
	testing.TB
	ctx  context.Context
	base string
}

// openBrowser starts Chromium. An uncaught error or a breach of the content policy fails the test.
func openBrowser(t testing.TB, r *rig.Rig) browser {
	t.Helper()
	path, err := exec.LookPath("chromium")
	rig.Check(t, err)
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(path), chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun, chromedp.WindowSize(1280, 800),
		chromedp.WSURLReadTimeout(rig.Patience), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	}
	for _, name := range []string{
		"disable-quic", "disable-background-networking", "disable-component-update", "disable-sync", "disable-dev-shm-usage",
		"ignore-certificate-errors", // the tests' proxy has a certificate of its own making
	} {
		options = append(options, chromedp.Flag(name, true))
	}
	var mu sync.Mutex
	var complaints []string
	allocator, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(allocator, chromedp.WithListener(func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			details, _ := json.Marshal(e.ExceptionDetails)
			complaints = append(complaints, string(details))
		case *log.EventEntryAdded:
			if e.Entry.Level == "error" && e.Entry.Source != "network" { // refusals are logged as network errors
				complaints = append(complaints, e.Entry.Text)
			}
		}
	}))
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		mu.Lock()
		defer mu.Unlock()
		if len(complaints) > 0 {
			t.Errorf("the browser complained:\n%s", strings.Join(complaints, "\n"))
		}
	})
	b := browser{t, ctx, "http://" + r.Config.Console.Listen}
	rig.Check(t, chromedp.Do(ctx, chromedp.Navigate(b.base)))
	return b
}

// in returns the same tab, for a subtest.
func (b browser) in(t testing.TB) browser { return browser{t, b.ctx, b.base} }

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, rig.Patience)
	defer cancel()
	rig.Check(b, chromedp.Do(ctx, steps...))
}

// script fills a format's verbs with JavaScript literals.
func script(format string, values ...any) string {
	for i, value := range values {
		values[i], _ = json.Marshal(value)
	}
	return fmt.Sprintf(format, values...)
}

func evaluate[T any](b browser, expression string) T {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, rig.Patience)
	defer cancel()
	value, err := chromedp.Run(ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	rig.Check(b, err)
	return value
}

func (b browser) until(expression string) {
	b.Helper()
	for deadline := time.Now().Add(rig.Patience); !evaluate[bool](b, "Boolean("+expression+")"); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("never true: %s\nThe page says:\n%.3000s", expression, evaluate[string](b, "document.body.innerText"))
		}
	}
}

// matching is the visible elements of a selector that have the text.
const matching = `[...document.querySelectorAll(%s)].filter((e) => e.checkVisibility() && e.textContent.includes(%s))`

func (b browser) see(selector, text string) {
	b.Helper()
	b.until(script(matching+".length", selector, text))
}

func (b browser) count(selector string) int {
	b.Helper()
	return evaluate[int](b, script(matching+".length", selector, ""))
}

// click finds and clicks in one step, since a list may be drawn again at any moment.
func (b browser) click(selector, text string) {
	b.Helper()
	b.until(script(matching+".some((e) => !e.disabled && !e.click())", selector, text))
}

func (b browser) press(keys string) {
	b.Helper()
	b.do(chromedp.KeyEvent(keys))
}

func (b browser) enter(selector, text string) {
	b.Helper()
	b.see(selector, "")
	evaluate[bool](b, script(`{ const field = document.querySelector(%s); field.value = %s; field.focus(); field.dispatchEvent(new Event("input")) }`, selector, text))
}

// visit goes to a page, and returns once that has replaced the one before.
func (b browser) visit(fragment string) {
	b.Helper()
	evaluate[bool](b, script(`window.left = document.querySelector("main"); location.hash === %[1]s ? dispatchEvent(new Event("hashchange")) : !!(location.hash = %[1]s)`, fragment))
	b.until(`!window.left?.isConnected`)
}

func tokenOf(t testing.TB, u *rig.User) string {
	t.Helper()
	address, err := url.Parse(u.URL)
	rig.Check(t, err)
	token, _ := address.User.Password()
	return token
}

func (b browser) tryLogin(name, token string) {
	b.Helper()
	b.see("main", "")
	if b.count("#logout") > 0 {
		b.click("#logout", "")
	}
	b.enter("#name", name)
	b.enter("#token", token)
	b.press("\r")
}

func (b browser) logIn(u *rig.User) {
	b.Helper()
	b.tryLogin(u.Name, tokenOf(b, u))
	b.see(".person", u.Name)
}

// review opens a job in the inbox.
func (b browser) review(id string) {
	b.Helper()
	b.visit("#/inbox/" + id)
	b.see(".summary", "")
}

// decide presses a decision's key, answers the question, and waits for the outcome.
func (b browser) decide(key, comment, outcome string) {
	b.Helper()
	evaluate[bool](b, `!document.querySelector(".toast")?.remove()`)
	b.press(key)
	b.enter("#comment", comment)
	b.press("\r")
	b.see(".toast", outcome)
	b.until(`!document.querySelector("dialog")`)
}

// fail is decide for a decision that does not work: the dialog stays, and tells the outcome.
func (b browser) fail(key, comment, outcome string) {
	b.Helper()
	b.press(key)
	b.enter("#comment", comment)
	b.press("\r")
	b.see("dialog", outcome)
}

func (b browser) closeDialog() {
	b.Helper()
	b.click("dialog button", "Esc")
	b.until(`!document.querySelector("dialog")`)
}

// reload returns once the new page has loaded.
func (b browser) reload() {
	b.Helper()
	b.do(chromedp.Reload())
	b.see("main", "")
}

func (b browser) back() {
	b.Helper()
	evaluate[bool](b, `window.left = document.querySelector("main"); !history.back()`)
	b.until(`!window.left?.isConnected`)
}

func (b browser) onPhone(steps func()) {
	b.Helper()
	b.do(chromedp.EmulateViewport(375, 740))
	defer b.do(chromedp.EmulateViewport(1280, 800))
	steps()
}

// look checks that the page fits a phone. With -screenshots, it leaves pictures in light, in dark and on the phone.
func (b browser) look(name string) {
	b.Helper()
	shoot := func(kind, scheme string) {
		if *screenshots == "" {
			return
		}
		media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media)
		rig.Check(b, err)
		picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		rig.Check(b, err)
		rig.Check(b, os.WriteFile(filepath.Join(*screenshots, name+"-"+kind+".png"), picture, 0o644))
	}
	shoot("dark", "dark")
	shoot("light", "light")
	b.onPhone(func() {
		shoot("phone", "light")
		if evaluate[bool](b, `[...document.querySelectorAll("html, .sheet, .top, .card, dialog")].some((e) => e.scrollWidth > e.clientWidth)`) {
			b.Errorf("%s does not fit a phone", name)
		}
	})
}
