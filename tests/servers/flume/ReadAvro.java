import java.io.File;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.avro.file.DataFileReader;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;

/** Prints each event of the given Avro files as JSON, with its file's name, codec and schema. */
public class ReadAvro {
  public static void main(String[] paths) throws Exception {
    var json = new com.google.gson.Gson();
    var out = new StringBuilder();
    for (String path : paths) {
      var file = new File(path);
      try (var reader = new DataFileReader<GenericRecord>(file, new GenericDatumReader<>())) {
        String codec = String.valueOf(reader.getMetaString("avro.codec"));
        int schema = reader.getSchema().toString().hashCode();
        for (GenericRecord event : reader) {
          var headers = new java.util.TreeMap<String, String>();
          ((Map<?, ?>) event.get("headers")).forEach((k, v) -> headers.put("" + k, "" + v));
          String body = StandardCharsets.UTF_8.decode((ByteBuffer) event.get("body")).toString();
          out.append(json.toJson(Map.of(
              "file", path, "codec", codec, "schema", schema, "headers", headers, "body", body)));
          out.append('\n');
        }
        // Avro takes a block that is cut short for the end of the file.
        if (reader.previousSync() != file.length()) {
          throw new IllegalStateException(path + " does not end with a whole block");
        }
      }
    }
    System.out.print(out);
  }
}
