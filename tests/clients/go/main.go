// Exercises nats.go, and prints the name of each check that passes.
//
// Usage: client core|jetstream URL
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"reflect"
	"sort"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

const patience = 30 * time.Second

// Each check gets three connections, so that its messages cross shards.
type check struct {
	name string
	run  func(a, b, c *nats.Conn)
}

var coreChecks = []check{
	{"publish and subscribe", publishAndSubscribe},
	{"wildcards", wildcards},
	{"queue groups", queueGroups},
	{"headers", headers},
	{"request and reply", requestAndReply},
	{"no responders", noResponders},
	{"auto-unsubscribe", autoUnsubscribe},
	{"large payload", largePayload},
	{"drain", drain},
}

func main() {
	suites := map[string][]check{"core": coreChecks, "jetstream": jetStreamChecks}
	connect := func() *nats.Conn {
		// Compression is only for WebSocket, and only if the server agrees.
		options := []nats.Option{nats.NoReconnect(), nats.Timeout(patience), nats.Compression(true)}
		return must(nats.Connect(os.Args[2], options...))
	}
	for _, check := range suites[os.Args[1]] {
		log.SetPrefix(check.name + ": ")
		a, b, c := connect(), connect(), connect()
		check.run(a, b, c)
		for _, conn := range []*nats.Conn{a, b, c} {
			ok(conn.LastError())
			conn.Close()
		}
		fmt.Println(check.name)
	}
}

func publishAndSubscribe(a, b, c *nats.Conn) {
	subs := []*nats.Subscription{subscribe(a, "news", ""), subscribe(b, "news", "")}
	sent := numbers(500)
	publish(c, "news", sent...)
	flush(c, a, b)
	for _, sub := range subs {
		equal(received(sub), sent)
	}
}

func wildcards(a, b, c *nats.Conn) {
	star, tail := subscribe(a, "w.*.end", ""), subscribe(b, "w.>", "")
	for _, subject := range []string{"w", "w.x", "w.x.end", "w.x.y.end"} {
		publish(c, subject, subject)
	}
	flush(c, a, b)
	equal(received(star), []string{"w.x.end"})
	equal(received(tail), []string{"w.x", "w.x.end", "w.x.y.end"})
}

func queueGroups(a, b, c *nats.Conn) {
	first, second := subscribe(a, "jobs", "workers"), subscribe(b, "jobs", "workers")
	sent := numbers(200)
	publish(c, "jobs", sent...)
	flush(c, a, b)
	one, other := received(first), received(second)
	equal(len(one) > 0 && len(other) > 0, true)
	all := append(one, other...)
	sort.Strings(all)
	sort.Strings(sent)
	equal(all, sent)
}

func headers(a, b, _ *nats.Conn) {
	sub := subscribe(a, "headed", "")
	header := nats.Header{"Colour": {"red", "green"}, "Size": {"9"}}
	ok(b.PublishMsg(&nats.Msg{Subject: "headed", Header: header, Data: []byte("body")}))
	message := must(sub.NextMsg(patience))
	equal(message.Header, header)
	equal(string(message.Data), "body")
}

func requestAndReply(a, b, _ *nats.Conn) {
	must(a.Subscribe("echo", func(request *nats.Msg) {
		ok(request.Respond(append([]byte("re: "), request.Data...)))
	}))
	flush(a)
	for _, text := range numbers(100) {
		equal(string(must(b.Request("echo", []byte(text), patience)).Data), "re: "+text)
	}
}

func noResponders(a, _, _ *nats.Conn) {
	_, err := a.Request("nobody", nil, patience)
	is(err, nats.ErrNoResponders)
}

func autoUnsubscribe(a, b, _ *nats.Conn) {
	sub := subscribe(a, "limited", "")
	ok(sub.AutoUnsubscribe(3))
	flush(a)
	publish(b, "limited", numbers(10)...)
	flush(b, a)
	equal(received(sub), numbers(3))
	// The library drops a surplus by itself, so ask what came over the wire.
	equal(a.Stats().InMsgs, uint64(3))
}

func largePayload(a, b, _ *nats.Conn) {
	sub := subscribe(a, "large", "")
	payload := pattern(int(b.MaxPayload()))
	equal(len(payload), 1<<20)
	ok(b.Publish("large", payload))
	equal(bytes.Equal(must(sub.NextMsg(patience)).Data, payload), true)
}

func drain(a, b, _ *nats.Conn) {
	var got []string
	must(a.Subscribe("drained", func(m *nats.Msg) { got = append(got, string(m.Data)) }))
	flush(a)
	closed := make(chan struct{})
	a.SetClosedHandler(func(*nats.Conn) { close(closed) })
	publish(b, "drained", numbers(500)...)
	flush(b)
	ok(a.Drain())
	<-closed
	equal(got, numbers(500))
}

func subscribe(conn *nats.Conn, subject, queue string) *nats.Subscription {
	sub := must(conn.QueueSubscribeSync(subject, queue))
	flush(conn)
	return sub
}

func publish(conn *nats.Conn, subject string, payloads ...string) {
	for _, payload := range payloads {
		ok(conn.Publish(subject, []byte(payload)))
	}
}

func flush(conns ...*nats.Conn) {
	for _, conn := range conns {
		ok(conn.FlushTimeout(patience))
	}
}

// received takes the payloads that have arrived so far.
func received(sub *nats.Subscription) []string {
	var payloads []string
	count, _, err := sub.Pending()
	ok(err)
	for range count {
		payloads = append(payloads, string(must(sub.NextMsg(patience)).Data))
	}
	return payloads
}

func numbers(count int) []string {
	texts := make([]string, count)
	for i := range texts {
		texts[i] = strconv.Itoa(i)
	}
	return texts
}

// pattern has a prime period, so that a misplaced buffer shows.
func pattern(size int) []byte {
	payload := make([]byte, size)
	for i := range payload {
		payload[i] = byte(i % 251)
	}
	return payload
}

func equal[T any](got, want T) {
	if !reflect.DeepEqual(got, want) {
		log.Fatalf("got %v, want %v", got, want)
	}
}

func must[T any](value T, err error) T {
	ok(err)
	return value
}

func ok(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
