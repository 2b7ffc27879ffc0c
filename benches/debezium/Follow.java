import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Properties;

/** Appends each change to out/changes as a line of JSON. The last argument names the settings. */
public class Follow {
  public static void main(String[] arguments) throws Exception {
    var settings = new Properties();
    settings.load(Files.newBufferedReader(Path.of(arguments[arguments.length - 1])));
    var path = Files.createDirectories(Path.of("out")).resolve("changes");
    var out = Files.newBufferedWriter(path, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
    DebeziumEngine.ChangeConsumer<ChangeEvent<String, String>> write =
        (changes, committer) -> {
          try {
            for (var change : changes) {
              out.append(change.value()).append('\n');
            }
            out.flush();
          } catch (java.io.IOException error) {
            throw new java.io.UncheckedIOException(error);
          }
          committer.markProcessed(changes.get(changes.size() - 1));
          committer.markBatchFinished();
        };
    DebeziumEngine.create(Json.class).using(settings).notifying(write).build().run();
  }
}
