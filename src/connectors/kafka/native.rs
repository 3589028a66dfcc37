//! The parts of librdkafka that the `rdkafka` crate does not wrap: taking messages in batches,
//! which is a third faster than polling for each, and reading a topic's id.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, NonNull};
use std::task::Waker;
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{BriskConsumer, Listener};
use crate::spout::{Envelope, Header};

/// Small enough that a batch is still in the processor's cache when it is freed.
const BATCH: usize = 512;

/// A queue of one client. Whoever holds it must drop it before the client.
struct Queue(NonNull<sys::rd_kafka_queue_t>);

impl Queue {
    fn new(client: &Client<Listener>) -> Option<Self> {
        // SAFETY: the client is alive.
        NonNull::new(unsafe { sys::rd_kafka_queue_new(client.native_ptr()) }).map(Self)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: we hold one reference. Callbacks run under the queue's lock, so none runs after the first call.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.0.as_ptr(), None, ptr::null_mut());
            sys::rd_kafka_queue_destroy(self.0.as_ptr());
        }
    }
}

/// A consumer whose messages arrive on a queue of their own, apart from its other events.
pub(super) struct BatchConsumer {
    // Fields drop in this order: the queue before the waker that it calls and the client that owns it.
    queue: Queue,
    _waker: Box<Waker>,
    consumer: BriskConsumer,
}

impl BatchConsumer {
    pub(super) fn new(consumer: BriskConsumer, waker: Waker) -> Option<Self> {
        unsafe extern "C" fn wake(_: *mut sys::rd_kafka_t, waker: *mut c_void) {
            // SAFETY: this is the boxed waker, which outlives the queue.
            unsafe { &*waker.cast::<Waker>() }.wake_by_ref();
        }
        let it = Self { queue: Queue::new(consumer.client())?, _waker: Box::new(waker), consumer };
        let waker = ptr::from_ref::<Waker>(&it._waker).cast_mut().cast();
        // SAFETY: the queue is alive, and a `Waker` may be called from any thread.
        unsafe { sys::rd_kafka_queue_cb_event_enable(it.queue.0.as_ptr(), Some(wake), waker) };
        Some(it)
    }

    pub(super) fn consumer(&self) -> &BaseConsumer<Listener> {
        &self.consumer
    }

    /// Sends a partition's messages to our queue. Call it before the partition is assigned.
    pub(super) fn divert(&self, topic: &str, partition: i32) -> Option<()> {
        let topic = CString::new(topic).ok()?;
        // SAFETY: the client and both queues are alive; the forwarding outlasts our reference.
        unsafe {
            let client = self.consumer.client().native_ptr();
            let source = NonNull::new(sys::rd_kafka_queue_get_partition(client, topic.as_ptr(), partition))?;
            sys::rd_kafka_queue_forward(source.as_ptr(), self.queue.0.as_ptr());
            sys::rd_kafka_queue_destroy(source.as_ptr());
        }
        Some(())
    }

    /// The end of a partition as of its last fetch.
    pub(super) fn last_seen_end(&self, topic: &str, partition: i32) -> Option<u64> {
        let (topic, mut low, mut high) = (CString::new(topic).ok()?, -1, -1);
        // SAFETY: the client is alive, and the call writes only to the two numbers.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(
                self.consumer.client().native_ptr(),
                topic.as_ptr(),
                partition,
                &mut low,
                &mut high,
            )
        };
        high.try_into().ok()
    }

    /// The messages that are waiting, up to a batch.
    pub(super) fn take(&mut self) -> impl Iterator<Item = Message<'_>> {
        let mut batch = Vec::with_capacity(BATCH);
        // SAFETY: there is room for `BATCH` pointers, and the call sets as many as it returns.
        // `&mut self` rules out concurrent calls, which librdkafka forbids.
        unsafe {
            let count = sys::rd_kafka_consume_batch_queue(self.queue.0.as_ptr(), 0, batch.as_mut_ptr(), BATCH);
            batch.set_len(usize::try_from(count).unwrap_or(0));
        }
        // SAFETY: each message is ours until it is destroyed, and the client outlives it.
        let messages = batch.into_iter().filter_map(|message| unsafe { message.as_mut() }).map(Message);
        // Collected, so that all are destroyed even if the caller stops early.
        messages.collect::<Vec<_>>().into_iter()
    }
}

/// A record, or news of a partition.
pub(super) struct Message<'c>(&'c mut sys::rd_kafka_message_t);

impl Message<'_> {
    #[inline]
    pub(super) fn error(&self) -> Option<Code> {
        (self.0.err as i32 != 0).then(|| self.0.err.into())
    }

    /// A number that is the same for all messages of a topic, while the consumer has it assigned.
    #[inline]
    pub(super) fn topic_handle(&self) -> usize {
        self.0.rkt.addr()
    }

    pub(super) fn topic(&self) -> Option<&str> {
        // SAFETY: the message keeps its topic, and so the name, alive.
        (!self.0.rkt.is_null()).then(|| unsafe { CStr::from_ptr(sys::rd_kafka_topic_name(self.0.rkt)) })?.to_str().ok()
    }

    #[inline]
    pub(super) fn partition(&self) -> i32 {
        self.0.partition
    }

    #[inline]
    pub(super) fn offset(&self) -> i64 {
        self.0.offset
    }

    /// The value, which a tombstone lacks; with an error, its description.
    #[inline]
    pub(super) fn payload(&self) -> Option<&[u8]> {
        // SAFETY: the payload lives as long as the message.
        unsafe { bytes(self.0.payload, self.0.len) }
    }

    #[inline]
    pub(super) fn timestamp(&self) -> Option<i64> {
        // SAFETY: the message is alive, and the type of timestamp may be left unasked.
        Some(unsafe { sys::rd_kafka_message_timestamp(self.0, ptr::null_mut()) }).filter(|millis| *millis != -1)
    }
}

impl Envelope for Message<'_> {
    fn key(&self) -> Option<&[u8]> {
        // SAFETY: the key lives as long as the message.
        unsafe { bytes(self.0.key, self.0.key_len) }
    }

    fn headers(&self) -> Vec<Header<'_>> {
        let (mut list, mut headers) = (ptr::null_mut(), Vec::new());
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the list and all that it points to live as long as the message, and each
        // pointer is read only after the call that sets it has succeeded.
        unsafe {
            let any = sys::rd_kafka_message_headers(self.0, &mut list) as i32 == 0;
            while any && sys::rd_kafka_header_get_all(list, headers.len(), &mut name, &mut value, &mut size) as i32 == 0
            {
                headers.push((CStr::from_ptr(name).to_bytes(), bytes(value, size)));
            }
        }
        headers
    }
}

/// # Safety
/// Unless `start` is null, it must point to `size` bytes that last for `'b`.
#[inline]
unsafe fn bytes<'b>(start: *const c_void, size: usize) -> Option<&'b [u8]> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), size) })
}

impl Drop for Message<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: we own the message, and nothing borrows from it any more.
        unsafe { sys::rd_kafka_message_destroy(self.0) }
    }
}

/// What a broker says of a topic.
#[derive(Clone)]
pub(super) struct Topic {
    /// Empty where the broker is too old to have ids.
    pub id: Vec<u8>,
    pub partitions: usize,
}

/// Asks a broker about a topic, past any cache.
pub(super) fn describe(client: &Client<Listener>, topic: &str, timeout: Duration) -> Result<Topic, Code> {
    let topic = CString::new(topic).map_err(|_| Code::InvalidTopic)?;
    let queue = Queue::new(client).ok_or(Code::Fail)?;
    let (client, millis) = (client.native_ptr(), timeout.as_millis() as i32);
    // SAFETY: the request copies its arguments, so they are destroyed at once. The reply is read
    // only before it is destroyed, and within the counts that it gives.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names([topic.as_ptr()].as_mut_ptr(), 1);
        let options =
            sys::rd_kafka_AdminOptions_new(client, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        sys::rd_kafka_AdminOptions_set_request_timeout(options, millis, ptr::null_mut(), 0);
        sys::rd_kafka_DescribeTopics(client, topics, options, queue.0.as_ptr());
        sys::rd_kafka_AdminOptions_destroy(options);
        sys::rd_kafka_TopicCollection_destroy(topics);
        let reply =
            NonNull::new(sys::rd_kafka_queue_poll(queue.0.as_ptr(), 2 * millis)).ok_or(Code::OperationTimedOut)?;
        let topic = read_description(reply.as_ptr());
        sys::rd_kafka_event_destroy(reply.as_ptr());
        topic
    }
}

/// # Safety
/// `reply` must be a live reply to `DescribeTopics`.
unsafe fn read_description(reply: *mut sys::rd_kafka_event_t) -> Result<Topic, Code> {
    let check = |code: sys::rd_kafka_resp_err_t| if code as i32 == 0 { Ok(()) } else { Err(Code::from(code)) };
    // SAFETY: every pointer comes from the reply, and is checked where librdkafka may give null.
    unsafe {
        check(sys::rd_kafka_event_error(reply))?;
        let mut count = 0;
        let topics =
            sys::rd_kafka_DescribeTopics_result_topics(sys::rd_kafka_event_DescribeTopics_result(reply), &mut count);
        let topic = (count > 0).then(|| *topics).ok_or(Code::UnknownTopicOrPartition)?;
        check(sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(topic)))?;
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        let id = [sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id)];
        sys::rd_kafka_TopicDescription_partitions(topic, &mut count);
        Ok(Topic { id: if id == [0, 0] { Vec::new() } else { id.map(i64::to_be_bytes).concat() }, partitions: count })
    }
}
