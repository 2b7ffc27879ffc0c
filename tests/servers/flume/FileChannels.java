import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.util.HashMap;
import java.util.Map;
import java.util.Random;
import javax.crypto.spec.SecretKeySpec;
import org.apache.flume.Context;
import org.apache.flume.channel.file.FileChannel;
import org.apache.flume.event.EventBuilder;

/**
 * Leaves file channels as a crash would, each in a folder of its name with the bodies of its
 * pending events in `expected`. It then prints "ready" and waits to be killed.
 */
public class FileChannels {
  /** A channel that is collected as garbage would give up its locks. */
  static final java.util.List<FileChannel> RUNNING = new java.util.ArrayList<>();

  final Path folder;
  final FileChannel channel = new FileChannel();
  /** Events are numbered. Those from `taken` up to `put` are pending. */
  int put, taken;

  FileChannels(String name, Map<String, String> more) throws Exception {
    folder = Files.createDirectories(Path.of(name));
    var settings = new HashMap<>(Map.of(
        "checkpointDir", name + "/checkpoint", "dataDirs", name + "/data",
        "capacity", "200000", "checkpointInterval", "3600000", "minimumRequiredSpace", "0"));
    settings.putAll(more);
    channel.setName(name);
    channel.configure(new Context(settings));
    channel.start();
    RUNNING.add(channel);
  }

  enum End { COMMIT, ROLLBACK, NEVER }

  /** Puts, or takes if `count` is negative. A transaction belongs to a thread, so each gets one. */
  void transact(int count, End end) throws Exception {
    var work = new java.util.concurrent.FutureTask<Void>(() -> {
      var transaction = channel.getTransaction();
      transaction.begin();
      for (int index = 0; index < count; index++) {
        String body = end == End.COMMIT ? "line " + put++ : "never committed";
        channel.put(EventBuilder.withBody(body, StandardCharsets.UTF_8, Map.of("k", "v")));
      }
      for (int index = 0; index < -count; index++) {
        channel.take().getBody();
      }
      if (end == End.COMMIT) {
        transaction.commit();
        taken += Math.max(-count, 0);
      } else if (end == End.ROLLBACK) {
        transaction.rollback();
      }
      return null;
    });
    new Thread(work).start();
    work.get();
  }

  void checkpoint() throws Exception {
    var field = FileChannel.class.getDeclaredField("log");
    field.setAccessible(true);
    var write = field.getType().getDeclaredMethod("writeCheckpoint", Boolean.class);
    write.setAccessible(true);
    write.invoke(field.get(channel), true);
  }

  void expect() throws Exception {
    var bodies = java.util.stream.IntStream.range(taken, put).mapToObj(n -> "line " + n);
    Files.write(folder.resolve("expected"), bodies.toList());
  }

  /** Small logs in two folders, the oldest of them removed, and open transactions of both kinds. */
  static void busy(String name, long seed) throws Exception {
    var one = new FileChannels(
        name, Map.of("dataDirs", name + "/data," + name + "/more", "maxFileSize", "6000"));
    var random = new Random(seed);
    for (int step = 1; step <= 120; step++) {
      int count = 1 + random.nextInt(20);
      boolean takes = random.nextBoolean() && one.put - one.taken > count + 30;
      one.transact(takes ? -count : count, random.nextInt(5) == 0 ? End.ROLLBACK : End.COMMIT);
      if (step % 20 == 0 && step < 120) {
        one.checkpoint();
      }
    }
    one.transact(5, End.NEVER);
    one.transact(-7, End.NEVER);
    if (seed % 2 == 0) {
      one.checkpoint();
    }
    one.transact(3, End.COMMIT);
    one.expect();
  }

  static void encrypted() throws Exception {
    char[] password = "sesame".toCharArray();
    var keys = KeyStore.getInstance("JCEKS");
    keys.load(null, password);
    keys.setKeyEntry("key", new SecretKeySpec(new byte[16], "AES"), password, null);
    try (var out = Files.newOutputStream(Path.of("keys"))) {
      keys.store(out, password);
    }
    Files.writeString(Path.of("password"), "sesame");
    new FileChannels("encrypted", Map.of(
        "encryption.activeKey", "key", "encryption.cipherProvider", "AESCTRNOPADDING",
        "encryption.keyProvider", "JCEKSFILE", "encryption.keyProvider.keys", "key",
        "encryption.keyProvider.keyStoreFile", "keys",
        "encryption.keyProvider.keyStorePasswordFile", "password")).transact(3, End.COMMIT);
  }

  public static void main(String[] arguments) throws Exception {
    for (int seed = 0; seed < 4; seed++) {
      busy("busy" + seed, seed);
    }
    encrypted();
    var large = new FileChannels("large", Map.of("dataDirs", "large/data,large/more"));
    for (int round = 0; round < 20; round++) {
      large.transact(5000, End.COMMIT);
    }
    large.expect();
    System.out.println("ready");
    Thread.sleep(Long.MAX_VALUE);
  }
}
