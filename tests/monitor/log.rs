use super::*;

fn records(log: &str) -> Vec<Value> {
    log.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[test]
fn a_json_log_has_only_json_and_one_record_for_a_cause_that_repeats() {
    let project = project(&config(&format!("{}, misspelt: 1", to_nowhere())));
    project.write("in/a.log", "line\n");
    let port = Port::free();
    let agent = project.start(&format!("-f a.yaml --log-format json --monitor {}", port.0));
    eventually("the sink has tried often", || port.series("retries_total", "store") >= Some(5.0));
    let log = records(&agent.log());
    assert!(log[0]["level"] == "warn" && log[0]["message"].as_str().unwrap().contains("misspelt"));
    let of_sink = Vec::from_iter(log.iter().filter(|record| record["component"] == "store"));
    let [record] = of_sink[..] else { panic!("{log:?}") };
    assert!(record["kind"] == "sink" && record["time"].as_str().unwrap().ends_with('Z'));

    let errors = records(&project.fail("agent -f missing.yaml --log-format json"));
    assert_eq!(errors[0]["level"], "error");
}
