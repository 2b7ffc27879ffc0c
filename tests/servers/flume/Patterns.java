import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Files;
import java.nio.file.Path;
import java.text.SimpleDateFormat;
import java.util.Date;
import java.util.HexFormat;
import java.util.Locale;
import java.util.TimeZone;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.regex.PatternSyntaxException;
import org.joda.time.DateTimeZone;
import org.joda.time.format.DateTimeFormat;

/** Answers each line of a file: a question's kind, then a pattern and a text, both in hex. */
public class Patterns {
  private static final String ZONE = "America/New_York";

  public static void main(String[] arguments) throws Exception {
    StringBuilder out = new StringBuilder();
    for (String line : Files.readAllLines(Path.of(arguments[0]))) {
      String[] parts = line.split(" ", -1);
      String pattern = new String(HexFormat.of().parseHex(parts[1]), UTF_8);
      String text = new String(HexFormat.of().parseHex(parts[2]), UTF_8);
      out.append(
          switch (parts[0]) {
            case "find" -> find(pattern, text);
            case "format" -> format(pattern, Long.parseLong(text));
            default -> parse(pattern, text);
          });
      out.append('\n');
    }
    System.out.print(out);
  }

  /** The bounds, in bytes, of each group of each match. */
  private static String find(String pattern, String text) {
    StringBuilder out = new StringBuilder();
    try {
      for (Matcher matcher = Pattern.compile(pattern).matcher(text); matcher.find(); ) {
        for (int group = 0; group <= matcher.groupCount(); group++) {
          out.append(
              matcher.start(group) < 0
                  ? "none "
                  : bytes(text, matcher.start(group)) + ".." + bytes(text, matcher.end(group)) + " ");
        }
      }
    } catch (PatternSyntaxException invalid) {
      return "invalid";
    }
    return out.toString();
  }

  private static int bytes(String text, int end) {
    return text.substring(0, end).getBytes(UTF_8).length;
  }

  private static String format(String pattern, long millis) {
    SimpleDateFormat format = new SimpleDateFormat(pattern, Locale.US);
    format.setTimeZone(TimeZone.getTimeZone(ZONE));
    return format.format(new Date(millis));
  }

  private static long parse(String pattern, String text) {
    return DateTimeFormat.forPattern(pattern)
        .withLocale(Locale.US)
        .withZone(DateTimeZone.forID(ZONE))
        .parseMillis(text);
  }
}
