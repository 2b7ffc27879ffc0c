//! Several agents in one consumer group.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flumen_engine::testkit::eventually;

use super::*;
use crate::support::Signal;

const SHORT_SESSION: &str =
    "kafka.consumer.session.timeout.ms = 4000\nkafka.consumer.heartbeat.interval.ms = 300";

#[test]
fn three_agents_miss_nothing_when_one_is_killed_and_the_broker_restarts() {
    const WAVE: usize = 30_000;
    let Some(broker) = Broker::of_its_own("kafka-restart") else { return };
    broker.create_topic("shared", 6, "");
    let projects =
        [(); 3].map(|()| project(&reading(&broker, "shared", SHORT_SESSION), MEMORY, FILES));
    let [first, second, third] = projects.each_ref().map(|project| project.start(RUN));
    first.wait_for_log("partition(s)");
    eventually("all three have partitions", || broker.members("shared").len() == 3);
    let lines = || projects.iter().flat_map(|project| project.lines("out")).collect::<Vec<_>>();

    broker.fill("shared", "line", 0..WAVE);
    eventually("the first wave has arrived", || missing(&lines(), "line", WAVE).is_empty());
    assert!(projects.iter().all(|project| !project.lines("out").is_empty()));

    let before = projects[1].lines("out").len();
    std::thread::scope(|scope| {
        scope.spawn(|| broker.fill("shared", "line", WAVE..3 * WAVE));
        projects[1].wait_for_lines("out", before + 1);
        second.kill();
    });
    broker.kill();
    broker.start();
    broker.fill("shared", "line", 3 * WAVE..4 * WAVE);
    eventually("all is committed", || broker.committed_count("shared") == 4 * WAVE);
    first.stop();
    third.stop();
    // Its next start cuts off what the killed agent had not made safe, so that must not count.
    projects[1].succeed(ONCE);
    assert_eq!(missing(&lines(), "line", 4 * WAVE).first(), None);
}

#[test]
fn a_full_channel_does_not_cost_the_agent_its_place_in_the_group() {
    let Some(broker) = Broker::shared() else { return };
    broker.create_topic("stalled", 2, "");
    broker.fill("stalled", "line", 0..50_000);
    let settings = format!("{SHORT_SESSION}\nkafka.consumer.max.poll.interval.ms = 4000");
    let (source, channel) = (reading(broker, "stalled", &settings), "type = file\ncapacity = 10");
    let project = project(&source, channel, "");
    let running = project.start(RUN);
    eventually("the channel is full", || broker.committed_count("stalled") > 0);
    let members = broker.members("stalled");
    std::thread::sleep(Duration::from_secs(7));
    assert_eq!((members.len(), &members), (1, &broker.members("stalled")));
    assert!(broker.committed_count("stalled") < 5000);

    project.write("agent.conf", agent(&source, channel, FILES));
    running.signal(Signal::HUP);
    assert_once(&project.wait_for_lines("out", 50_000), 50_000, 2);
    assert_eq!(members, broker.members("stalled"));
}

#[test]
fn commits_cover_only_stored_events_while_members_come_and_go() {
    let Some(broker) = Broker::shared() else { return };
    let cooperative = "kafka.consumer.partition.assignment.strategy = CooperativeStickyAssignor";
    for (topic, protocol) in [("eager", ""), ("cooperative", cooperative)] {
        let (port, received) = slow_receiver();
        broker.create_topic(topic, 4, "");
        let source = reading(broker, topic, &format!("{SHORT_SESSION}\n{protocol}"));
        let sink = format!("type = http\nendpoint = http://127.0.0.1:{port}/");
        let projects = [(); 3].map(|()| project(&source, MEMORY, &sink));
        let (mut count, mut highest) = (0, BTreeMap::new());
        let mut add_wave = || {
            broker.fill(topic, "line", count..count + 400);
            count += 400;
        };
        let mut check_commits = || {
            let committed = broker.committed(topic);
            let received: BTreeSet<_> =
                received.lock().unwrap().iter().map(|line| number_in(line)).collect();
            for (&partition, &offset) in &committed {
                assert!((0..offset).all(|nth| received.contains(&(nth * 4 + partition))));
                assert!(highest.insert(partition, offset) <= Some(offset), "a commit went back");
            }
            committed.values().sum::<usize>()
        };
        let mut agents = Vec::new();
        for project in &projects {
            add_wave();
            agents.push(project.start(RUN));
            agents[0].wait_for_log("partition(s)");
            eventually("it has joined", || {
                check_commits();
                broker.members(topic).len() == agents.len()
            });
        }
        add_wave();
        agents.remove(0).stop();
        check_commits();
        add_wave();
        agents.remove(0).kill();
        eventually("all is committed", || check_commits() == count);
    }
}

/// An HTTP server that takes its time over each body, and the bodies that it has answered.
fn slow_receiver() -> (u16, Arc<Mutex<Vec<String>>>) {
    fn serve(stream: TcpStream, received: &Mutex<Vec<String>>) -> Option<()> {
        let mut reader = BufReader::new(&stream);
        loop {
            let head =
                (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let lengths = head.filter(|line| line.to_lowercase().starts_with("content-length"));
            let mut body = vec![0; number_in(&lengths.last()?)];
            reader.read_exact(&mut body).ok()?;
            std::thread::sleep(Duration::from_millis(1));
            received.lock().unwrap().push(String::from_utf8(body).unwrap());
            (&stream).write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").ok()?;
        }
    }
    let (listener, received) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
    let result = (listener.local_addr().unwrap().port(), Arc::clone(&received));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let received = Arc::clone(&received);
            std::thread::spawn(move || serve(stream, &received));
        }
    });
    result
}
