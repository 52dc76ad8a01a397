use crate::{clean, read};

#[test]
fn every_shape_of_object_reads_the_same() {
    let text = r#"
        {"meter":1,"time":1451606400,"kw":0.5}
        { "KW" : "0.5", "Time" : "2016-01-01T00:00:00Z", "meter" : "\u0031", "note" : "a \"b\", c}" }
        {"meter":"1","channel":"power","time":1451606400000,"value":5e-1,"unit":"kW"}
        {"meter":{"id":1},"ts":1451606400,"power":{"value":0.5,"unit":"kW"},"tags":[],"on":true}
        {"meter":1,"time":1451606400,"kw":"0,5","kwh":null,"v":NaN}"#;
    assert_eq!(clean(text, ""), ["1,power,2016-01-01T00:00:00Z,0.5,kW"; 5]);
}

#[test]
fn nested_values_are_named_by_their_paths() {
    let text = r#"{"time":1451606400,"phases":[1,2],"a":{"value":3,"unit":"V"},"b":{"value":4,"unit":"Hz"}}"#;
    let named: Vec<_> =
        clean(text, "").iter().map(|line| line.replace(",2016-01-01T00:00:00Z", "")).collect();
    assert_eq!(named, ["file,phases_0,1,", "file,phases_1,2,", "file,a,3,V", "file,b,4,Hz"]);
}

#[test]
fn a_broken_object_costs_only_its_line() {
    let deep = format!("{{\"a\":{}", "[".repeat(5000));
    let lines = [
        r#"00,"kw":9}"#,
        r#"{"time":1451606400,"kw":9"#,
        r#"{"time":1451606400,"kw":{"time":1451606400,"kw":9}"#,
        r#"{"kw":9}"#,
        &deep,
        r#"{"time":1451606400,"kw":"high","v":230}"#,
    ];
    let outcome = read(lines.join("\n"), "").unwrap();
    assert_eq!(outcome.readings, ["file,voltage,2016-01-01T00:00:00Z,230,V"]);
    let numbers: Vec<_> = outcome.bad_lines.iter().map(|bad| &bad[5..6]).collect();
    assert_eq!(numbers, ["1", "2", "3", "4", "5", "6"]);
}

#[test]
fn a_value_with_a_unit_is_read_in_that_unit() {
    let lines = "{\"time\":1700000000,\"use\":\"1.5 kW\"}\n{\"time\":1700000060,\"use\":\"2 kW\"}\n";
    let readings = crate::clean(lines, "");
    assert!(readings.len() == 2 && readings.iter().all(|reading| reading.ends_with(",kW")), "{readings:?}");
}

#[test]
fn each_of_many_columns_is_a_series_also_where_their_names_agree() {
    let wide = format!(r#"{{"time":1451606400,"kw":1,"KW":2,"kw":3,"a":{:?}}}"#, [7; 2000]);
    let readings = clean(wide, "");
    let channels: Vec<_> = readings.iter().filter_map(|line| line.split(',').nth(1)).collect();
    assert_eq!(channels[..4], ["power", "power_3", "power_4", "a_0"]);
    assert_eq!(channels[2002..], ["a_1999"]);
}
