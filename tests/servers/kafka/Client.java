import java.io.*;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.serialization.*;

/**
 * Kafka's own client, driven by tab-separated commands on standard input. Each answer is some
 * lines and then an empty one. It ends at the first failure.
 */
public class Client {
  static final PrintWriter out = new PrintWriter(System.out, false, StandardCharsets.UTF_8);
  static Map<String, Object> config;
  static Admin admin;

  public static void main(String[] arguments) throws Exception {
    config = Map.of("bootstrap.servers", arguments[0], "max.poll.records", "100000");
    admin = Admin.create(config);
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try {
      for (String line; (line = in.readLine()) != null; ) {
        obey(line.split("\t", -1));
        out.println();
        out.flush();
      }
    } catch (Exception failure) {
      failure.printStackTrace();
    }
    Runtime.getRuntime().halt(0);
  }

  static void obey(String[] words) throws Exception {
    String name = words[1];
    switch (words[0]) {
      case "create" -> create(name, Integer.parseInt(words[2]), pairs(words[3]));
      case "delete" -> admin.deleteTopics(List.of(name)).all().get();
      case "fill" -> fill(name, words[2], Integer.parseInt(words[3]), Integer.parseInt(words[4]));
      case "send" -> send(name, Arrays.copyOfRange(words, 2, words.length));
      case "read" -> read(name);
      case "committed" -> offsets(name).forEach((at, own) -> out.println(at.partition() + "\t" + own.offset()));
      case "rewind" -> {
        var offsets = new HashMap<>(offsets(name));
        offsets.replaceAll((at, own) -> new OffsetAndMetadata(0, words[2].equals("keep") ? own.metadata() : ""));
        admin.alterConsumerGroupOffsets(name, offsets).all().get();
      }
      case "members" -> {
        var group = admin.describeConsumerGroups(List.of(name)).all().get().get(name);
        for (var member : group.members()) {
          if (!member.assignment().topicPartitions().isEmpty()) out.println(member.consumerId());
        }
      }
      default -> throw new IllegalArgumentException(words[0]);
    }
  }

  static Map<String, String> pairs(String text) {
    var pairs = new LinkedHashMap<String, String>();
    for (String pair : text.split(",")) {
      if (!pair.isEmpty()) pairs.put(pair.split("=")[0], pair.split("=")[1]);
    }
    return pairs;
  }

  static Map<TopicPartition, OffsetAndMetadata> offsets(String group) throws Exception {
    return admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
  }

  static void create(String topic, int partitions, Map<String, String> settings) throws Exception {
    admin.createTopics(List.of(new NewTopic(topic, partitions, (short) 1).configs(settings))).all().get();
    try (var consumer = consumer()) {
      while (consumer.partitionsFor(topic).size() < partitions) Thread.sleep(20);
      consumer.endOffsets(partitions(consumer, topic));
    }
  }

  /** Writes `prefix n` for each n in the range, to partition n modulo their number. */
  static void fill(String topic, String prefix, int from, int to) throws Exception {
    try (var producer = producer()) {
      int partitions = producer.partitionsFor(topic).size();
      var sent = new ArrayList<Future<RecordMetadata>>();
      for (int n = from; n < to; n++) {
        sent.add(producer.send(new ProducerRecord<>(topic, n % partitions, null, prefix + " " + n)));
      }
      for (var one : sent) one.get();
    }
  }

  /** Each record is `key|headers|value`. Java's partitioner places it. */
  static void send(String topic, String[] records) throws Exception {
    try (var producer = producer()) {
      for (String text : records) {
        String[] parts = text.split("\\|", -1);
        var record = new ProducerRecord<>(topic, parts[0].isEmpty() ? null : parts[0], parts[2]);
        pairs(parts[1]).forEach((key, value) -> record.headers().add(key, value.getBytes(StandardCharsets.UTF_8)));
        producer.send(record).get();
      }
    }
  }

  /** Prints the partition, timestamp, key, headers and value of every record. */
  static void read(String topic) {
    try (var consumer = consumer()) {
      var partitions = partitions(consumer, topic);
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      var ends = consumer.endOffsets(partitions);
      while (partitions.stream().anyMatch(at -> consumer.position(at) < ends.get(at))) {
        for (var record : consumer.poll(Duration.ofMillis(100))) {
          var headers = new StringJoiner(",");
          record.headers().forEach(one -> headers.add(one.key() + "=" + new String(one.value(), StandardCharsets.UTF_8)));
          out.println(record.partition() + "\t" + record.timestamp() + "\t"
              + Objects.toString(record.key(), "") + "\t" + headers + "\t" + record.value());
        }
      }
    }
  }

  static List<TopicPartition> partitions(Consumer<?, ?> consumer, String topic) {
    return consumer.partitionsFor(topic).stream().map(one -> new TopicPartition(topic, one.partition())).toList();
  }

  static Producer<String, String> producer() {
    return new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
  }

  static Consumer<String, String> consumer() {
    var quick = new HashMap<>(config);
    quick.put("fetch.max.wait.ms", "20");
    return new KafkaConsumer<>(quick, new StringDeserializer(), new StringDeserializer());
  }
}
