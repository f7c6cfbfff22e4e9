package main

import (
	"bytes"
	"context"
	"errors"
	"log"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var ctx = context.Background()

// Zero, which stands for one, unless the environment has a number.
var replicas, _ = strconv.Atoi(os.Getenv("REPLICAS"))

var jetStreamChecks = []check{
	{"streams", withJetStream(streams)},
	{"publish", withJetStream(publishToStream)},
	{"pull consumer", withJetStream(pullConsumer)},
	{"push consumer", withJetStream(pushConsumer)},
	{"ordered consumer", withJetStream(orderedConsumer)},
	{"key-value", withJetStream(keyValue)},
	{"key-value watch", withJetStream(watch)},
	{"bucket TTL", withJetStream(bucketTTL)},
	{"object store", withJetStream(objectStore)},
}

func withJetStream(run func(a, b jetstream.JetStream)) func(a, b, c *nats.Conn) {
	return func(a, b, _ *nats.Conn) {
		patient := jetstream.WithDefaultTimeout(patience)
		run(must(jetstream.New(a, patient)), must(jetstream.New(b, patient)))
	}
}

func streams(a, b jetstream.JetStream) {
	stream := filled(a, "managed", 10)
	config := stream.CachedInfo().Config
	config.MaxMsgs = 8
	equal(must(b.UpdateStream(ctx, config)).CachedInfo().State.FirstSeq, 3)
	equal(must(b.StreamNameBySubject(ctx, "managed")), "managed")
	equal(string(must(stream.GetMsg(ctx, 5)).Data), "4")
	ok(stream.SecureDeleteMsg(ctx, 5))
	_, err := stream.GetMsg(ctx, 5)
	is(err, jetstream.ErrMsgNotFound)
	ok(stream.Purge(ctx, jetstream.WithPurgeKeep(2)))
	equal(must(stream.Info(ctx)).State.FirstSeq, 9)
	equal(must(b.AccountInfo(ctx)).Streams, 1)
	ok(b.DeleteStream(ctx, "managed"))
	_, err = a.Stream(ctx, "managed")
	is(err, jetstream.ErrStreamNotFound)
}

func publishToStream(a, b jetstream.JetStream) {
	filled(a, "published", 500)
	for _, duplicate := range []bool{false, true} {
		ack := must(b.Publish(ctx, "published", nil, jetstream.WithMsgID("once")))
		equal(*ack, jetstream.PubAck{Stream: "published", Sequence: 501, Duplicate: duplicate})
	}
	_, err := b.Publish(ctx, "published", nil, jetstream.WithExpectLastSequence(7))
	is(err, &jetstream.APIError{ErrorCode: jetstream.JSErrCodeStreamWrongLastSequence})
	_, err = b.Publish(ctx, "nowhere", nil, jetstream.WithRetryAttempts(0))
	is(err, jetstream.ErrNoStreamResponse)
}

func pullConsumer(a, b jetstream.JetStream) {
	filled(a, "pulled", 300)
	consumer := must(b.CreateConsumer(ctx, "pulled", jetstream.ConsumerConfig{Durable: "worker"}))
	ok(must(consumer.Next()).Nak())
	var got []string
	messages := must(consumer.Messages(jetstream.PullMaxMessages(50)))
	for range 300 {
		message := must(messages.Next())
		equal(must(message.Metadata()).NumDelivered > 1, string(message.Data()) == "0")
		got = append(got, string(message.Data()))
		ok(message.DoubleAck(ctx))
	}
	messages.Stop()
	equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(numbers(300))))
	equal(must(consumer.Info(ctx)).AckFloor.Stream, 300)
	_, more := <-must(consumer.FetchNoWait(1)).Messages()
	equal(more, false)
}

func pushConsumer(a, b jetstream.JetStream) {
	filled(a, "pushed", 300)
	consumer := must(b.CreatePushConsumer(ctx, "pushed", jetstream.ConsumerConfig{
		Durable: "listener", DeliverSubject: "deliveries", MaxAckPending: 20,
		FlowControl: true, IdleHeartbeat: patience,
	}))
	texts := make(chan string, 300)
	consuming := must(consumer.Consume(func(message jetstream.Msg) {
		ok(message.DoubleAck(ctx))
		texts <- string(message.Data())
	}))
	for _, number := range numbers(300) {
		equal(<-texts, number)
	}
	consuming.Stop()
	equal(must(consumer.Info(ctx)).AckFloor.Stream, 300)
}

func orderedConsumer(a, b jetstream.JetStream) {
	filled(a, "ordered", 1000)
	consumer := must(b.OrderedConsumer(ctx, "ordered", jetstream.OrderedConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 101,
	}))
	messages := must(consumer.Messages())
	for index, number := range numbers(1000)[100:] {
		message := must(messages.Next())
		equal(string(message.Data()), number)
		equal(must(message.Metadata()).NumPending, uint64(899-index))
	}
	messages.Stop()
}

func keyValue(a, b jetstream.JetStream) {
	config := jetstream.KeyValueConfig{Bucket: "settings", History: 3, Replicas: replicas}
	writer := must(a.CreateKeyValue(ctx, config))
	reader := must(b.KeyValue(ctx, "settings"))
	history := func() (values []string) {
		for _, entry := range must(reader.History(ctx, "colour")) {
			values = append(values, string(entry.Value()))
		}
		return values
	}
	for _, value := range numbers(5) {
		must(writer.PutString(ctx, "colour", value))
	}
	equal(history(), []string{"2", "3", "4"})
	_, err := writer.Create(ctx, "colour", nil)
	is(err, jetstream.ErrKeyExists)
	_, err = writer.Update(ctx, "colour", nil, 4)
	is(err, jetstream.ErrKeyExists)
	equal(must(writer.Update(ctx, "colour", []byte("red"), 5)), 6)
	equal(string(must(reader.Get(ctx, "colour")).Value()), "red")

	must(writer.Create(ctx, "size", nil))
	equal(must(reader.Keys(ctx)), []string{"colour", "size"})
	ok(writer.Delete(ctx, "size"))
	equal(must(reader.Keys(ctx)), []string{"colour"})
	ok(writer.Purge(ctx, "colour"))
	equal(history(), []string{""})
	_, err = reader.Get(ctx, "colour")
	is(err, jetstream.ErrKeyNotFound)
	ok(a.DeleteKeyValue(ctx, "settings"))
}

func watch(a, b jetstream.JetStream) {
	config := jetstream.KeyValueConfig{Bucket: "watched", History: 5, Replicas: replicas}
	writer := must(a.CreateKeyValue(ctx, config))
	must(writer.PutString(ctx, "in.x", "old"))
	must(writer.PutString(ctx, "in.x", "current"))
	watcher := must(must(b.KeyValue(ctx, "watched")).Watch(ctx, "in.*"))
	equal(string((<-watcher.Updates()).Value()), "current")
	equal(<-watcher.Updates(), nil)
	must(writer.PutString(ctx, "out.x", "unseen"))
	must(writer.PutString(ctx, "in.y", "new"))
	ok(writer.Delete(ctx, "in.x"))
	equal((<-watcher.Updates()).Key(), "in.y")
	equal((<-watcher.Updates()).Operation(), jetstream.KeyValueDelete)
	ok(watcher.Stop())
}

func bucketTTL(a, _ jetstream.JetStream) {
	config := jetstream.KeyValueConfig{Bucket: "fleeting", TTL: 200 * time.Millisecond}
	config.Replicas = replicas
	bucket := must(a.CreateKeyValue(ctx, config))
	equal(must(bucket.PutString(ctx, "key", "value")), 1)
	for must(bucket.Status(ctx)).Values() > 0 {
		time.Sleep(20 * time.Millisecond)
	}
	equal(must(bucket.Create(ctx, "key", nil)), 2)

	config = jetstream.KeyValueConfig{Bucket: "marked", LimitMarkerTTL: time.Hour, Replicas: replicas}
	bucket = must(a.CreateKeyValue(ctx, config))
	watcher := must(bucket.Watch(ctx, "lease", jetstream.UpdatesOnly()))
	ok(bucket.Purge(ctx, "purged", jetstream.PurgeTTL(time.Second)))
	must(bucket.Create(ctx, "lease", nil, jetstream.KeyTTL(time.Second)))
	for entry := range watcher.Updates() {
		if entry.Operation() == jetstream.KeyValuePurge {
			equal(entry.Revision(), 3)
			break
		}
	}
	ok(watcher.Stop())
	equal(must(bucket.Create(ctx, "lease", nil)), 4)
	for must(bucket.Status(ctx)).Values() > 1 {
		time.Sleep(20 * time.Millisecond)
	}
}

func objectStore(a, b jetstream.JetStream) {
	config := jetstream.ObjectStoreConfig{Bucket: "files", Replicas: replicas}
	writer := must(a.CreateObjectStore(ctx, config))
	reader := must(b.ObjectStore(ctx, "files"))
	large := pattern(10 << 20)
	must(writer.PutString(ctx, "large", "to be replaced"))
	must(writer.PutBytes(ctx, "large", large))
	equal(bytes.Equal(must(reader.GetBytes(ctx, "large")), large), true)
	equal(must(reader.List(ctx))[0].Size, 10<<20)
	ok(writer.Delete(ctx, "large"))
	_, err := reader.GetBytes(ctx, "large")
	is(err, jetstream.ErrObjectNotFound)
	equal(must(reader.Status(ctx)).Size() < 1000, true)
}

// filled makes a stream whose subject is its name, and publishes numbers to it all at once.
func filled(js jetstream.JetStream, name string, count int) jetstream.Stream {
	stream := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Replicas: replicas}))
	var futures []jetstream.PubAckFuture
	for _, number := range numbers(count) {
		futures = append(futures, must(js.PublishAsync(name, []byte(number))))
	}
	for index, future := range futures {
		select {
		case ack := <-future.Ok():
			equal(ack.Sequence, uint64(index+1))
		case err := <-future.Err():
			ok(err)
		}
	}
	return stream
}

func is(got, want error) {
	if !errors.Is(got, want) {
		log.Fatalf("got %v, want %v", got, want)
	}
}
