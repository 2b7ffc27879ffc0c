import org.apache.flume.clients.log4jappender.Log4jAppender;
import org.apache.log4j.Logger;

/** Logs three warnings through Flume's appender to the given loopback port. */
public class Log {
  public static void main(String[] arguments) {
    var appender = new Log4jAppender("127.0.0.1", Integer.parseInt(arguments[0]));
    appender.activateOptions();
    Logger logger = Logger.getLogger("com.example.App");
    logger.addAppender(appender);
    for (int number = 0; number < 3; number++) {
      logger.warn("caf\u00e9 " + number);
    }
    appender.close();
    System.exit(0);
  }
}
