//! The calls of librdkafka that the `rdkafka` crate does not wrap: those that move many records
//! at a time, and topic ids. All of the crate's unsafe code is here.
#![expect(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use anyhow::{Result, ensure};
use rdkafka::bindings::*;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseProducer, Producer, ProducerContext};
use tokio::sync::Notify;

use crate::client::PATIENCE;

/// One of a client's queues. It keeps the client alive, which must outlast it.
pub struct Queue<Client> {
    raw: *mut rd_kafka_queue_t,
    bell: Arc<Notify>,
    client: Arc<Client>,
}

// SAFETY: librdkafka's queues lock themselves.
unsafe impl<Client: Send + Sync> Send for Queue<Client> {}
// SAFETY: as above.
unsafe impl<Client: Send + Sync> Sync for Queue<Client> {}

impl<Client> Queue<Client> {
    /// `raw` must be a reference of our own to a queue of `client`.
    unsafe fn new(client: Arc<Client>, raw: *mut rd_kafka_queue_t, bell: Arc<Notify>) -> Self {
        unsafe extern "C" fn ring(_: *mut rd_kafka_t, bell: *mut c_void) {
            // SAFETY: the queue holds the bell until it has taken the callback away.
            unsafe { &*bell.cast::<Notify>() }.notify_one();
        }
        assert!(!raw.is_null(), "the client has no such queue");
        // SAFETY: the caller vouches for `raw`.
        unsafe { rd_kafka_queue_cb_event_enable(raw, Some(ring), Arc::as_ptr(&bell) as _) };
        Self { raw, bell, client }
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.client
    }

    pub fn is_empty(&self) -> bool {
        // SAFETY: the queue is alive.
        unsafe { rd_kafka_queue_length(self.raw) == 0 }
    }

    /// Resolves once the queue, having been empty, is no longer so.
    pub async fn filled(&self) {
        self.bell.notified().await;
    }
}

impl<Client> Drop for Queue<Client> {
    fn drop(&mut self) {
        // SAFETY: the callback runs under the queue's lock, so none runs after the first call.
        unsafe {
            rd_kafka_queue_cb_event_enable(self.raw, None, null_mut());
            rd_kafka_queue_destroy(self.raw);
        }
    }
}

/// A record to produce.
pub struct Outgoing<'a> {
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
    pub partition: Option<i32>,
    /// What its delivery report will carry.
    pub number: usize,
}

impl<C: ProducerContext<DeliveryOpaque = usize>> Queue<BaseProducer<C>> {
    /// The queue that [`BaseProducer::poll`] serves.
    pub fn of_reports(producer: BaseProducer<C>) -> Self {
        // SAFETY: the call gives a new reference to a queue of this client.
        unsafe {
            let raw = rd_kafka_queue_get_main(producer.client().native_ptr());
            Self::new(Arc::new(producer), raw, Arc::default())
        }
    }

    /// Hands copies of `records` to the producer. It will not report on those that are `declined`.
    pub fn produce<'a>(
        &self,
        topic: &str,
        records: impl Iterator<Item = Outgoing<'a>>,
        mut declined: impl FnMut(usize, RDKafkaErrorCode),
    ) {
        let mut messages: Vec<_> = records
            .map(|record| rd_kafka_message_t {
                err: rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR,
                rkt: null_mut(),
                partition: record.partition.unwrap_or(-1),
                payload: record.value.as_ptr() as _,
                len: record.value.len(),
                key: record.key.map_or(null(), <[u8]>::as_ptr) as _,
                key_len: record.key.map_or(0, <[u8]>::len),
                offset: 0,
                _private: record.number as _,
            })
            .collect();
        let name = CString::new(topic).unwrap_or_default();
        // SAFETY: the call copies keys and values, which outlive it, and writes only to `err`.
        unsafe {
            let topic =
                rd_kafka_topic_new(self.client.client().native_ptr(), name.as_ptr(), null_mut());
            if topic.is_null() {
                let error = rd_kafka_last_error();
                messages.iter_mut().for_each(|message| message.err = error);
            } else {
                let flags = (RD_KAFKA_MSG_F_COPY | RD_KAFKA_MSG_F_PARTITION) as c_int;
                let count = messages.len() as c_int;
                rd_kafka_produce_batch(topic, -1, flags, messages.as_mut_ptr(), count);
                rd_kafka_topic_destroy(topic);
            }
        }
        for message in messages.iter().filter(|message| message.err as i32 != 0) {
            declined(message._private as usize, message.err.into());
        }
    }
}

impl<C: ConsumerContext> Queue<BaseConsumer<C>> {
    /// The queue that [`BaseConsumer::poll`] serves, and an empty one. They share one bell.
    pub fn of_group_and_records(consumer: BaseConsumer<C>) -> (Self, Self) {
        let (consumer, bell) = (Arc::new(consumer), Arc::new(Notify::new()));
        let native = consumer.client().native_ptr();
        // SAFETY: each call gives a new reference to a queue of this client.
        unsafe {
            (
                Self::new(consumer.clone(), rd_kafka_queue_get_consumer(native), bell.clone()),
                Self::new(consumer, rd_kafka_queue_new(native), bell),
            )
        }
    }

    /// Has a partition's records come here. It must be called before the partition is assigned.
    pub fn attract(&self, topic: &str, partition: i32) -> Result<()> {
        let (native, name) = (self.client.client().native_ptr(), CString::new(topic)?);
        // SAFETY: both queues are this client's, and the forwarding takes its own reference.
        unsafe {
            let source = rd_kafka_queue_get_partition(native, name.as_ptr(), partition);
            ensure!(!source.is_null(), "{topic} has no partition {partition}");
            rd_kafka_queue_forward(source, self.raw);
            rd_kafka_queue_destroy(source);
        }
        Ok(())
    }

    /// At most `most` of the records that wait.
    pub fn take(&self, most: usize) -> Vec<Incoming<'_>> {
        let mut records = Vec::<Incoming<'_>>::with_capacity(most);
        // SAFETY: `Incoming` is a bare pointer, and the call fills as many as it says.
        unsafe {
            let count =
                rd_kafka_consume_batch_queue(self.raw, 0, records.as_mut_ptr().cast(), most);
            records.set_len(count.max(0) as usize);
        }
        records
    }

    /// The ids of those of `topics` that exist. Old brokers give 0. This blocks.
    pub fn topic_ids(&self, topics: &BTreeSet<String>) -> Result<BTreeMap<String, u128>> {
        if topics.is_empty() {
            return Ok(BTreeMap::new());
        }
        let names =
            topics.iter().map(|name| CString::new(&**name)).collect::<Result<Vec<_>, _>>()?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let native = self.client.client().native_ptr();
        // SAFETY: the request copies the names, and the descriptions are read before their event
        // is destroyed.
        unsafe {
            let answers =
                Self::new(self.client.clone(), rd_kafka_queue_new(native), Arc::default());
            let asked = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), names.len());
            rd_kafka_DescribeTopics(native, asked, null(), answers.raw);
            rd_kafka_TopicCollection_destroy(asked);
            let event = rd_kafka_queue_poll(answers.raw, PATIENCE.as_millis() as c_int);
            ensure!(!event.is_null(), "no broker answers");
            let error = RDKafkaErrorCode::from(rd_kafka_event_error(event));
            let mut ids = BTreeMap::new();
            if error == RDKafkaErrorCode::NoError {
                let (result, mut count) = (rd_kafka_event_DescribeTopics_result(event), 0);
                let described = rd_kafka_DescribeTopics_result_topics(result, &mut count);
                for topic in (0..count).map(|index| *described.add(index)) {
                    let name = CStr::from_ptr(rd_kafka_TopicDescription_name(topic));
                    let id = rd_kafka_TopicDescription_topic_id(topic);
                    if rd_kafka_TopicDescription_error(topic).is_null() {
                        let high = rd_kafka_Uuid_most_significant_bits(id) as u64;
                        let low = rd_kafka_Uuid_least_significant_bits(id) as u64;
                        let id = u128::from(high) << 64 | u128::from(low);
                        ids.insert(name.to_string_lossy().into_owned(), id);
                    }
                }
            }
            rd_kafka_event_destroy(event);
            ensure!(error == RDKafkaErrorCode::NoError, "cannot describe the topics: {error}");
            Ok(ids)
        }
    }
}

/// A fetched record, or an error in its place.
#[repr(transparent)]
pub struct Incoming<'queue>(*mut rd_kafka_message_t, PhantomData<&'queue ()>);

// SAFETY, for every block here: the message is ours until it is dropped, and so is all that it
// points to.
impl Incoming<'_> {
    #[inline]
    fn raw(&self) -> &rd_kafka_message_t {
        unsafe { &*self.0 }
    }

    #[inline]
    fn bytes(&self, start: *const c_void, length: usize) -> Option<&[u8]> {
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }

    /// With an error, [`value`](Self::value) is its description.
    #[inline]
    pub fn error(&self) -> Option<RDKafkaErrorCode> {
        (self.raw().err as i32 != 0).then(|| self.raw().err.into())
    }

    pub fn topic(&self) -> String {
        if self.raw().rkt.is_null() {
            return String::new();
        }
        unsafe { CStr::from_ptr(rd_kafka_topic_name(self.raw().rkt)) }.to_string_lossy().into()
    }

    pub fn partition(&self) -> i32 {
        self.raw().partition
    }

    /// Equal for two records of one [`Queue::take`] if they are from the same partition.
    #[inline]
    pub fn source(&self) -> (usize, i32) {
        (self.raw().rkt as usize, self.raw().partition)
    }

    #[inline]
    pub fn offset(&self) -> i64 {
        self.raw().offset
    }

    /// The term of the leader that first stored the record.
    #[inline]
    pub fn leader_epoch(&self) -> i32 {
        unsafe { rd_kafka_message_leader_epoch(self.0) }
    }

    #[inline]
    pub fn timestamp(&self) -> i64 {
        unsafe { rd_kafka_message_timestamp(self.0, null_mut()) }
    }

    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.bytes(self.raw().key, self.raw().key_len)
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        self.bytes(self.raw().payload, self.raw().len).unwrap_or_default()
    }

    /// The last header called `name`.
    pub fn header(&self, name: &CStr) -> Option<&[u8]> {
        let (mut headers, mut value, mut length) = (null_mut(), null(), 0);
        let is_found = unsafe {
            rd_kafka_message_headers(self.0, &mut headers) as i32 == 0
                && rd_kafka_header_get_last(headers, name.as_ptr(), &mut value, &mut length) as i32
                    == 0
        };
        self.bytes(value, length).filter(|_| is_found)
    }
}

impl Drop for Incoming<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: nothing borrows from it any more.
        unsafe { rd_kafka_message_destroy(self.0) }
    }
}
