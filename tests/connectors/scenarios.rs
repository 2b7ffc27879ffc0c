//! What every connector must do, each written once.

use super::flow::Flow;
use super::proxy::Loss;

const BURST: usize = 100;

pub fn order(flow: &Flow) {
    let agent = flow.start();
    (0..5).for_each(|_| flow.put(BURST));
    flow.finish(agent, false);
}

/// A stop in the middle of a burst succeeds, and neither loses nor repeats.
pub fn shutdown(flow: &Flow) {
    let (agent, first) = (flow.start(), flow.coming_event(0));
    flow.put(BURST);
    flow.wait_for(&first);
    flow.put(5 * BURST);
    agent.stop();
    flow.finish(flow.start(), flow.connector.repeats_after_a_stop());
}

/// The agent is killed with events lost on the way, and again with their confirmation lost.
pub fn redelivery(flow: &Flow) {
    for loss in [Loss::Event, Loss::Answers] {
        let agent = flow.start();
        disturb(flow, loss);
        if !flow.connector.is_trappable() {
            flow.put(5 * BURST);
        }
        agent.kill();
        flow.connector.proxy().inspect(|proxy| proxy.cut());
    }
    flow.finish(flow.start(), !flow.is_exact());
}

/// The same two losses, after which only the connection breaks.
pub fn reconnecting(flow: &Flow) {
    let agent = flow.start();
    for loss in [Loss::Event, Loss::Answers] {
        disturb(flow, loss);
        flow.connector.proxy().unwrap().cut();
    }
    flow.finish(agent, !flow.is_exact());
}

pub fn down_at_start(flow: &Flow) {
    let agent = flow.connector.proxy().unwrap().refusing(|| {
        let agent = flow.start();
        // A source connects unasked, and some can be given nothing until they have.
        if !flow.is_source() {
            flow.put(BURST);
        }
        agent
    });
    flow.put(BURST);
    flow.finish(agent, false);
}

/// Lets a burst through, and then one that suffers the `loss`, where that can be arranged.
fn disturb(flow: &Flow, loss: Loss) {
    flow.put(BURST);
    flow.wait_for_all();
    if let Some(proxy) = flow.connector.proxy().filter(|_| flow.connector.is_trappable()) {
        // Not the first, which a source that waits on a list sees before it takes it.
        let event = flow.coming_event(1);
        proxy.trap(&event, loss, || flow.put(BURST));
        if loss == Loss::Answers && flow.is_source() {
            flow.wait_for(&event);
        }
    }
}
